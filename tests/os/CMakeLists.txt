ferry_test(os SOURCES test_os.c USES ferry_os)
