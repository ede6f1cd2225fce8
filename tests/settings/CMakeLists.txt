ferry_test(values SOURCES test_values.c USES ferry_settings LABELS unit)
ferry_test(settings SOURCES test_settings.c USES ferry_settings_file LABELS unit)
