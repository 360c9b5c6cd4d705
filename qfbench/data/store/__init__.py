"""Prepared data sets: DATA_DIR/prepared/NAME/{train,valid,test}.parquet and manifest.json."""
