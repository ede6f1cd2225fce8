/* Each test spoils one thing about a healthy MIC host. */
#include "../../check.h"
#include "tools/doctor/doctor.h"

static struct ferry_settings settings;
static struct ferry_node node;
static struct ferry_adapter_facts *const adapter = &node.topology.adapters[0];
static struct ferry_port_facts *const port = &node.topology.adapters[0].ports[0];
static struct ferry_card_facts *const card = &node.topology.cards[0];

#define SET(fact, text) ferry_string_copy(fact, sizeof(fact), text)

static int healthy(void **state)
{
    (void)state;
    ferry_settings_init(&settings);
    memset(&node, 0, sizeof(node));
    node.topology.sockets = 2;
    node.topology.adapter_count = node.topology.card_count = node.topology.cards_on_pci = 1;
    *adapter = (struct ferry_adapter_facts){.name = "mlx5_0", .port_count = 1};
    *port = (struct ferry_port_facts){.number = 1,
                                      .state = "ACTIVE",
                                      .link = "InfiniBand",
                                      .gid_count = 1,
                                      .pkey_count = 1,
                                      .pkeys = {0xffff}};
    *card = (struct ferry_card_facts){.name = "mic0", .state = "online"};
    node.adapter = adapter;
    node.verbs = (struct ferry_fabric_trial){.tried = true, .opened = true, .mtu = 4096};
    node.ofi = node.ports[0][0] = node.verbs;
    node.has_scif = true;
    node.scif.node_count = 2;
    node.locked_memory_limit = UINT64_MAX;
    return 0;
}

static void expect_only(enum ferry_exit status, const char *subject, const char *remedy)
{
    assert_int_equal(ferry_doctor_diagnose(&settings, &node), status);
    assert_int_equal(node.problem_count, 1);
    assert_string_equal(node.problems[0].subject, subject);
    assert_contains(node.problems[0].remedy, remedy);
}

static enum ferry_role role(void)
{
    return ferry_card_role(&node.topology, card, node.adapter);
}

static void test_a_healthy_host_has_no_problem(void **state)
{
    (void)state;
    assert_int_equal(ferry_doctor_diagnose(&settings, &node), FERRY_EXIT_PASS);
    assert_int_equal(node.problem_count, 0);
    assert_int_equal(role(), FERRY_ROLE_NEAR);
}

static void test_the_remedy_for_an_inactive_port_depends_on_its_state(void **state)
{
    (void)state;
    SET(port->state, "INIT");
    expect_only(FERRY_EXIT_FINDING, "port", "subnet manager");
    SET(port->state, "DOWN");
    expect_only(FERRY_EXIT_FINDING, "port", "cable");
    SET(port->link, "Ethernet");
    expect_only(FERRY_EXIT_FINDING, "port", "ip link set");
}

static void test_a_spare_port_is_only_a_note(void **state)
{
    (void)state;
    adapter->ports[adapter->port_count++] = (struct ferry_port_facts){.number = 2, .state = "DOWN"};
    expect_only(FERRY_EXIT_PASS, "port", "cable");
}

static void test_a_port_needs_a_gid_a_partition_and_to_open(void **state)
{
    (void)state;
    node.ports[0][0].opened = false;
    expect_only(FERRY_EXIT_FINDING, "port", "set device");
    port->pkeys[0] = 0x7fff;
    expect_only(FERRY_EXIT_FINDING, "pkey", "full member");
    port->pkeys[0] = 0xffff;
    port->gid_count = 0;
    expect_only(FERRY_EXIT_FINDING, "gid", "IP address");
}

static void test_a_poor_mtu_is_a_note(void **state)
{
    (void)state;
    adapter->pci_vendor = 0x15b3;
    adapter->pci_device = 4099;
    expect_only(FERRY_EXIT_PASS, "mtu", "2048");
    node.verbs.mtu = 1024;
    expect_only(FERRY_EXIT_PASS, "mtu", "raise");
}

static void test_a_low_locked_memory_limit_is_a_fault_where_it_binds(void **state)
{
    (void)state;
    node.locked_memory_limit = 2 * settings.core.pool_size;
    expect_only(FERRY_EXIT_FINDING, "locked_memory", "ulimit -l");
    node.privileged = true;
    expect_only(FERRY_EXIT_PASS, "locked_memory", "ulimit -l");
}

static void test_cards_must_be_online_and_reached_by_real_scif(void **state)
{
    (void)state;
    SET(card->state, "ready");
    expect_only(FERRY_EXIT_FINDING, "card", "micctrl --boot");
    SET(card->state, "online");
    node.scif.node_count = 1;
    expect_only(FERRY_EXIT_FINDING, "scif", "restart");
    node.scif.emulated = true;
    expect_only(FERRY_EXIT_FINDING, "scif", "libscif");
}

static void test_what_the_settings_insist_on_is_unavailable(void **state)
{
    (void)state;
    settings.bus = FERRY_USE_SCIF;
    node.has_scif = false;
    expect_only(FERRY_EXIT_UNAVAILABLE, "scif", "libscif");
    node.has_scif = true;
    SET(settings.device, "mlx4_7");
    node.adapter = ferry_topology_adapter(&node.topology, settings.device);
    expect_only(FERRY_EXIT_UNAVAILABLE, "adapter", "set device");
}

static void test_a_card_is_far_unless_it_is_known_to_be_near(void **state)
{
    (void)state;
    card->numa_node = 1;
    assert_int_equal(role(), FERRY_ROLE_FAR);
    card->numa_node = adapter->numa_node = FERRY_NUMA_UNKNOWN;
    assert_int_equal(role(), FERRY_ROLE_FAR);
    expect_only(FERRY_EXIT_PASS, "role", "NUMA");
    node.topology.sockets = 1;
    assert_int_equal(role(), FERRY_ROLE_NEAR);
    SET(adapter->name, "qib0");
    assert_int_equal(role(), FERRY_ROLE_FAR);
}

static void test_active_infiniband_is_chosen_before_roce(void **state)
{
    (void)state;
    node.topology.adapters[node.topology.adapter_count++] = *adapter;
    assert_ptr_equal(ferry_topology_adapter(&node.topology, ""), adapter);
    SET(port->link, "Ethernet");
    assert_ptr_equal(ferry_topology_adapter(&node.topology, ""), adapter + 1);
}

#define TEST(function) cmocka_unit_test_setup(function, healthy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_healthy_host_has_no_problem),
        TEST(test_the_remedy_for_an_inactive_port_depends_on_its_state),
        TEST(test_a_spare_port_is_only_a_note),
        TEST(test_a_port_needs_a_gid_a_partition_and_to_open),
        TEST(test_a_poor_mtu_is_a_note),
        TEST(test_a_low_locked_memory_limit_is_a_fault_where_it_binds),
        TEST(test_cards_must_be_online_and_reached_by_real_scif),
        TEST(test_what_the_settings_insist_on_is_unavailable),
        TEST(test_a_card_is_far_unless_it_is_known_to_be_near),
        TEST(test_active_infiniband_is_chosen_before_roce),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
