"""The only definition of each network. This needs torch, and the daemon never imports it: a pole runs the exports."""
