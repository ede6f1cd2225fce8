ferry_test(os SOURCES test_os.c USES ferry_os)
ferry_test(os_pages SOURCES test_pages.c USES ferry_os)
