"""Attaches to Lightning. Only this and the Neuron strategies, which subclass its own, touch its private names."""
