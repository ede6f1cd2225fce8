ferry_layer(report
  SOURCES campaign_page.c merge.c pool_figure.c pool_log.c recording.c run_page.c
          sequence_figure.c trace.c
  USES ferry_fuzz)
