/* Each test changes one thing about a host with a card and an adapter on each of two sockets. */
#include "../check.h"
#include "runtime/adapter_plan.h"

static struct ferry_settings settings;
static struct ferry_topology topology;
static struct ferry_port_facts *const second_port = &topology.adapters[1].ports[0];

#define SET(fact, text) ferry_string_copy(fact, sizeof(fact), text)

static int two_sockets(void **state)
{
    (void)state;
    ferry_settings_init(&settings);
    memset(&topology, 0, sizeof(topology));
    topology.sockets = topology.adapter_count = topology.card_count = 2;
    for (int32_t i = 0; i < 2; i++) {
        topology.adapters[i] = (struct ferry_adapter_facts){.numa_node = i, .port_count = 1};
        SET(topology.adapters[i].name, i ? "mlx4_1" : "mlx4_0");
        topology.adapters[i].ports[0] =
            (struct ferry_port_facts){.state = "ACTIVE", .link = "InfiniBand"};
        SET(topology.adapters[i].ports[0].gids[0].address,
            i ? "fe80:0000:0000:0000:0002:c903:0000:0002"
              : "fe80:0000:0000:0000:0002:c903:0000:0001");
        topology.cards[i].numa_node = i;
        SET(topology.cards[i].name, i ? "mic1" : "mic0");
    }
    return 0;
}

static void expect(uint32_t count, const char *of_mic0, const char *of_mic1)
{
    struct ferry_adapter_plan plan;
    struct ferry_error error;

    assert_int_equal(ferry_adapter_plan_make(&settings, &topology, &plan, &error), 0);
    assert_int_equal(plan.count, count);
    assert_string_equal(plan.adapters[plan.of_card[0]].name, of_mic0);
    assert_string_equal(plan.adapters[plan.of_card[1]].name, of_mic1);
}

static void test_each_card_takes_the_adapter_on_its_socket(void **state)
{
    (void)state;
    expect(2, "mlx4_0", "mlx4_1");
    topology.adapters[0].numa_node = 1;
    topology.adapters[1].numa_node = 0;
    expect(2, "mlx4_1", "mlx4_0");
}

static void test_a_card_moves_only_if_it_is_known_to_be_nearer(void **state)
{
    (void)state;
    topology.cards[1].numa_node = FERRY_NUMA_UNKNOWN;
    expect(2, "mlx4_0", "mlx4_0");
}

static void test_an_adapter_that_cannot_reach_the_same_peers_is_left_alone(void **state)
{
    SET(second_port->link, "Ethernet");
    expect(1, "", "");
    two_sockets(state);
    SET(second_port->state, "INIT");
    expect(1, "", "");
    two_sockets(state);
    SET(second_port->gids[0].address, "fec0:0000:0000:0001:0002:c903:0000:0002");
    expect(1, "", "");
}

static void test_the_settings_overrule_nearness(void **state)
{
    (void)state;
    SET(settings.card_devices, " MIC0 : mlx4_1 ,mic1:mlx4_0,");
    expect(2, "mlx4_1", "mlx4_0");
    SET(settings.device, "mlx4_1");
    SET(settings.card_devices, "");
    expect(1, "mlx4_1", "mlx4_1");
    SET(settings.card_devices, "mic0:mlx4_0");
    expect(2, "mlx4_0", "mlx4_1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_each_card_takes_the_adapter_on_its_socket, two_sockets),
        cmocka_unit_test_setup(test_a_card_moves_only_if_it_is_known_to_be_nearer, two_sockets),
        cmocka_unit_test_setup(test_an_adapter_that_cannot_reach_the_same_peers_is_left_alone,
                               two_sockets),
        cmocka_unit_test_setup(test_the_settings_overrule_nearness, two_sockets),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
