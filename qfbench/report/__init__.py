"""From records to statistics, tables and figures. Nothing here trains."""
