"""Training a network on scans whose points have classes."""
