"""The adapters of LightGBM, XGBoost, CatBoost and mGBDT."""
