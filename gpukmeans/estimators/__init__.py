"""The scikit-learn faces: parameters in, fitted attributes out."""
