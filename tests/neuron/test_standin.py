"""The native stand-in has to refuse what the real backend refuses, or training on it proves nothing."""

from tests.neuron.launching import launch

MISUSE = """
import os, pickle, torch, torch.distributed as dist

def fails(step):
    try:
        step()
    except Exception as error:
        print(error, flush=True)

def start_group():
    dist.init_process_group("neuron", store=dist.HashStore(), rank=0, world_size=1)

os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1", MASTER_ADDR="127.0.0.1")
if os.fork() == 0:
    torch.ones(1, device="neuron")
    fails(start_group)
    os._exit(0)
os.wait()
start_group()
fails(lambda: dist.all_reduce(torch.ones(1)))
fails(lambda: torch.ones(1, device="neuron:1"))
fails(lambda: torch.ones(1, device="neuron") + torch.ones(1))
fails(lambda: pickle.dumps(torch.ones(1, device="neuron")))
if os.fork() == 0:
    fails(lambda: torch.ones(1, device="neuron"))
    os._exit(0)
os.wait()
"""


def test_it_is_strict(tmp_path):
    (tmp_path / "misuse.py").write_text(MISUSE)
    output = launch(tmp_path, "native", "trn2.3xlarge", "python misuse.py").output
    refusals = (
        *("started before init_process_group", "takes no cpu tensors", "has no neuron:1"),
        *("both cpu and neuron", "saving a neuron tensor", "forked child"),
    )
    assert [refusal for refusal in refusals if refusal not in output] == [], output
