"""The only place that touches Lightning's private names."""
