"""From records to statistics, tables, figures and a web page. Nothing here trains."""
