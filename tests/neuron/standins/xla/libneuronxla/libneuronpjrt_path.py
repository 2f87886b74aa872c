def libneuronpjrt_path():
    """torch-xla notes the path, and loads it only for a runtime that is not the CPU's."""
    return __file__
