"""Neural networks: any torch module on our trainer, and the MLP, TabM and RealMLP."""
