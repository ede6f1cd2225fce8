/* Running scenarios in tests. */
#ifndef FERRY_TESTS_SIM_RUNS_H
#define FERRY_TESTS_SIM_RUNS_H

#include "../check.h"
#include "harness/scenario.h"
#include "sim/sim.h"

/* The test's scenario, and the result of its latest run. `forget_runs` frees both. */
extern struct ferry_scenario scenario;
extern struct ferry_result result;

/* Loads scenarios/NAME.ini, or the defaults for NULL, with "section.key=value" changes. */
#define LOAD(name, ...) load_scenario(name, (const char *const[]){__VA_ARGS__, NULL})
void load_scenario(const char *name, const char *const *changes);
void list_departure(const char *name, uint64_t number);

/* `observer` may be NULL. */
void run_once(struct ferry_sim_observer *observer);
void expect_pass(struct ferry_sim_observer *observer);
uint64_t counter(const char *name);

int forget_runs(void **state);
#define SIM_TEST(test) cmocka_unit_test_teardown(test, forget_runs)

#endif
