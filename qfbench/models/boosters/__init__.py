"""The adapters of LightGBM, XGBoost and CatBoost."""
