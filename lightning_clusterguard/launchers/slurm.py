"""Slurm: a task of a running step, or a shell in an allocation."""

from dataclasses import replace

from ..findings import Fix
from ..launch import CROWD, Launch, Starts
from . import slurm_hosts
from .addresses import FALLBACK_PORT, port_for
from .asking import ask_for
from .hostlist import expand_counts
from .slurm_task import OPT_OUT_NAMES, is_task
from .variables import Variables


def read(env: Variables) -> Launch | None:
    # Deleting SLURM_NTASKS is the usual way to opt out.
    return read_job(env) if env.exists("SLURM_NTASKS") else None


def read_job(env: Variables) -> Launch | None:
    """The job or step around this process, whether or not the script opted out."""
    if not any(map(env.exists, ("SLURM_NTASKS", "SLURM_JOB_NODELIST", "SLURM_STEP_NUM_TASKS"))):
        return None
    for name in ("SUBMITIT_EXECUTOR", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_NODEID", "SLURM_PTY_PORT"):
        env.text(name)
    job = Launch(
        launcher="slurm",
        title="Slurm",
        marker="SLURM_NTASKS",
        seen_by_lightning=env.exists("SLURM_NTASKS") and env.text("SLURM_JOB_NAME") not in OPT_OUT_NAMES,
        gpus=_gpus(env),
        gpu_binding=_gpu_binding(env),
    )
    return env.finish(_task(env, job) if is_task(env) else _shell(env, job))


def _shell(env: Variables, job: Launch) -> Launch:
    try:
        sizes = expand_counts(env.text("SLURM_TASKS_PER_NODE") or "")
    except ValueError:
        sizes = ()
    nodes = env.hint("SLURM_JOB_NUM_NODES", "SLURM_NNODES") or len(sizes) or 1
    tasks = env.hint("SLURM_NTASKS") or nodes
    return replace(
        job,
        starts=Starts.SHELL,
        world_size=tasks,
        num_nodes=nodes,
        local_size=sizes[0] if sum(sizes) == tasks else None,
        node_sizes=sizes if sum(sizes) == tasks else (),
        hosts=env.text("SLURM_JOB_NODELIST", "SLURM_NODELIST") or "",
    )


def _task(env: Variables, job: Launch) -> Launch:
    tasks = env.need("SLURM_STEP_NUM_TASKS" if env.exists("SLURM_STEP_NUM_TASKS") else "SLURM_NTASKS", least=1)
    sizes = _node_sizes(env, tasks)
    nodes = len(sizes) or env.hint("SLURM_STEP_NUM_NODES", "SLURM_NNODES") or None
    node_rank = env.need("SLURM_NODEID")
    local_size = sizes[node_rank] if node_rank < len(sizes) else sizes[0] if len(set(sizes)) == 1 else None
    if slurm_hosts.components(env) and (local_tasks := env.text("SLURM_GTIDS")):  # 1,2
        # Such a step numbers its nodes by component, but lists their counts by name.
        local_size = local_tasks.count(",") + 1
    task = replace(
        job,
        starts=Starts.NODES if tasks == nodes and not job.seen_by_lightning else Starts.RANKS,
        world_size=tasks,
        num_nodes=nodes,
        local_size=local_size,
        node_sizes=sizes,
        rank=env.need("SLURM_PROCID", below=tasks),
        local_rank=env.need("SLURM_LOCALID"),
        node_rank=node_rank,
        several_hosts=(nodes or 1) > 1,
    )
    task = _with_address(env, task)
    return task if task.starts is Starts.NODES and nodes == 1 else _with_ports(env, task)


def _node_sizes(env: Variables, tasks: int) -> tuple[int, ...]:
    nodes, per_node = env.hint("SLURM_NNODES"), env.hint("SLURM_NTASKS_PER_NODE")
    counts = env.text("SLURM_STEP_TASKS_PER_NODE")  # 2(x3),1
    # Slurm keeps the two node counts equal. A script that rewrote one presents a layout of its own to Lightning.
    if nodes and per_node and nodes * per_node == tasks and nodes != env.hint("SLURM_STEP_NUM_NODES"):
        counts = f"{per_node}(x{nodes})"
    elif not counts and (env.hint("SLURM_STEP_NUM_NODES") or nodes) == 1:
        counts = str(tasks)
    elif not counts and per_node and not nodes and tasks % per_node == 0:
        counts = f"{per_node}(x{tasks // per_node})"
    try:
        sizes = expand_counts(counts) if counts else ()
    except ValueError:
        env.reject("SLURM_STEP_TASKS_PER_NODE", "counts such as 2(x3),1")
        return ()
    return sizes if sum(sizes) == tasks else ()


def _with_address(env: Variables, task: Launch) -> Launch:
    source = next((name for name in ("SLURM_STEP_NODELIST", "SLURM_NODELIST") if name in env), None)
    if source is None:
        return task if task.several_hosts else replace(task, main_address="127.0.0.1", address_source="one node")
    task = replace(task, hosts=env.text(source) or "")
    try:
        found = slurm_hosts.host_of_rank_zero(env, task.hosts) if task.starts is Starts.RANKS else None
        address, how = found or slurm_hosts.host_of_node_zero(env, task.hosts, source)
    except ValueError:
        if "MASTER_ADDR" not in env:
            env.reject(source, "a host list such as node[1-4]")
        return task
    arbitrary = env.text("SLURM_DISTRIBUTION") == "arbitrary" and task.node_sizes
    if arbitrary and not found and env.text("MASTER_ADDR") in (None, address):
        # Nothing tells where Slurm's rank 0 runs, so the ranks are counted anew, node by node.
        task = replace(task, rank=sum(task.node_sizes[: task.node_rank]) + task.local_rank)
    return replace(task, main_address=address, address_source=how)


def _with_ports(env: Variables, task: Launch) -> Launch:
    """Lightning takes one port for the whole job. The first step keeps it, and each other step has its own."""
    job, step = env.hint("SLURM_JOB_ID"), env.hint("SLURM_STEP_ID", "SLURM_STEPID") or 0
    lightnings = FALLBACK_PORT if job is None else 15000 + job % 10000
    own = port_for(str(job), step)
    # Hosts without this package come to Lightning's port, so the roll call prefers it while it is free.
    may_move = task.starts is Starts.RANKS and (task.several_hosts or not step) and task.world_size < CROWD
    return replace(
        task,
        job_id=f"Slurm step {job}.{step}" if task.starts is Starts.RANKS else "",
        main_port=own if step else lightnings,
        shared_ports=(lightnings, own) if may_move else (),
    )


def _gpus(env: Variables) -> int | None:
    ids = env.text("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")  # 0,1
    return env.hint("SLURM_GPUS_ON_NODE") or (ids.count(",") + 1 if ids else None)


def _gpu_binding(env: Variables) -> str:
    bound = env.text("SLURMD_TRES_BIND", "SLURM_TRES_BIND", "SLURM_GPU_BIND") or ""  # gres/gpu:per_task:1
    bound = bound.rpartition("gpu:")[2] if "map_gpu" not in bound and "mask_gpu" not in bound else bound
    bound = bound.removeprefix("gres/").removeprefix("gpu:").removeprefix("verbose,")
    if bound == "none":
        return ""
    if per_gpu := env.text("SLURM_NTASKS_PER_GPU"):
        return f"--ntasks-per-gpu={per_gpu}"
    if bound and not bound.startswith("per_task:"):
        return f"--gpu-bind={bound}"
    per_task = bound.removeprefix("per_task:") or env.text("SLURM_GPUS_PER_TASK")
    return f"--gpus-per-task={per_task}" if per_task else ""


def ask(launch: Launch, per_node: int, nodes: int, gpus: int | None) -> Fix:
    options: dict[str, str | None] = {"--nodes": str(nodes)} if nodes > 1 or nodes != launch.num_nodes else {}
    options |= {"--ntasks-per-node": str(per_node), "--ntasks": None}
    if gpus:
        options["--gpus-per-node"] = str(gpus)
        binding = launch.gpu_binding.partition("=")[0]
        options |= dict.fromkeys([binding] if binding else [])
        options |= dict.fromkeys([] if binding == "--gpus-per-task" else ["--gres", "--gpus"])
    if "SUBMITIT_EXECUTOR" not in launch.variables:
        return ask_for("Slurm", options)

    def parameter(option: str) -> str:
        return option[2:].replace("ntasks-per-node", "tasks-per-node").replace("-", "_")

    wanted = ", ".join(f"{parameter(name)}={value}" for name, value in options.items() if value)
    dropped = "".join(f", with no `{parameter(name)}`" for name in options if launch.gpu_binding.startswith(name + "="))
    return Fix(f"give submitit's executor (or Hydra's launcher) `{wanted}`{dropped}", options=options)
