"""What needs torch: export, meta-training, the thesis, PODNet and evaluation."""
