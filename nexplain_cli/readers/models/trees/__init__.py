"""Ensembles of trees, as black boxes whose leaves are known: XGBoost, LightGBM and scikit-learn."""
