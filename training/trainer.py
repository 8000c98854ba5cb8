"""One training run under Lightning, on whatever machine it is given."""

import atexit
import logging
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.plugins.precision import MixedPrecision
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.fx.experimental import _config as shapes_config

from sominfer.errors import SominferError, count, warn
from sominfer.native import reuse_freed_memory
from sominfer.training.cluster.launch import is_first_rank, srun_tasks, under_torchrun
from sominfer.training.cluster.machine import Machine
from sominfer.training.loop import NightsModule
from sominfer.training.progress import Display, LogHistory, loggers_in


@contextmanager
def resumable_run(module: NightsModule, identity: Mapping[str, Any]) -> Iterator[bool]:
    """`run`, from this run's checkpoint if it has one. That is kept until the block has ended.

    identity: all that must be the same for a checkpoint to be this run's.
    """
    # Here, so that `run` works where only torch and Lightning are installed.
    from sominfer.training.checkpoint import Checkpoint, Checkpointing

    machine = module.data.machine
    callbacks: list[Callback] = [] if module.data.quiet else [Display()]
    checkpoint = machine.checkpoints and Checkpoint(machine.checkpoints, identity)
    if checkpoint:
        callbacks.append(Checkpointing(checkpoint, machine.checkpoint_seconds))
    first_rank = run(module, callbacks)
    yield first_rank
    if first_rank and checkpoint:
        checkpoint.remove()


def run(module: NightsModule, callbacks: Sequence[Callback] = ()) -> bool:
    """Train `module.model` in place, and leave it on the CPU. True on the rank that saves it."""
    data, encoder = module.data, module.model.encoder
    accelerator = pick_accelerator(data.machine, signals=encoder is not None)
    if is_first_rank() and (data.machine.logs or data.machine.compile):
        _announce(data.machine, accelerator, signals=encoder is not None)
    # Tables gain nothing from threads, and lose much when the cores are busy.
    threads = 1 if encoder is None else torch.get_num_threads()
    reuse_freed_memory()
    with _contained(threads, accelerator), _memory_advice(module):
        module.train()
        if encoder is not None and encoder.needs_calibration:
            encoder.calibrate(data.calibration_sample())
        if encoder is not None and not any(one.requires_grad for one in encoder.parameters()):
            encoder.eval()
        trainer = Trainer(
            accelerator=accelerator,
            **_with_precision(parallelism(data.machine), data.machine.precision, accelerator),
            accumulate_grad_batches=data.machine.accumulate,
            callbacks=[*callbacks, LogHistory()],
            max_epochs=-1,
            limit_val_batches=None if len(data.validation.rows) else 0,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
            inference_mode=False,
            logger=loggers_in(data.machine.logs) if data.machine.logs else False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        with compiled(module) if data.machine.compile and encoder is not None else nullcontext():
            trainer.fit(module, datamodule=data)
    module.eval().zero_grad()
    return trainer.is_global_zero


def pick_accelerator(machine: Machine, signals: bool) -> str:
    """By default a GPU if there is one, but not for a plain table, whose steps are too small."""
    if machine.accelerator == "cpu" or (machine.accelerator == "auto" and not signals):
        return "cpu"
    found = torch.cuda.device_count()
    if machine.accelerator == "auto" and not found:
        if int(os.environ.get("SLURM_GPUS_ON_NODE", 0)):
            fault = (
                f"This job has GPUs, but torch {torch.__version__} sees none. Install a CUDA build "
                "of torch, or set SOMINFER_ACCELERATOR=cpu."
            )
            if machine.ranks > 1:
                raise SominferError(fault)
            warn(fault)
        return "cpu"
    if found < machine.devices:
        raise SominferError(
            f"--devices is {machine.devices}, but torch sees {found} CUDA devices. Lower it, or "
            "use --accelerator cpu. A GPU needs a CUDA build of torch."
        )
    return "cuda"


def _announce(machine: Machine, accelerator: str, signals: bool) -> None:
    devices = count(machine.ranks, "CPU worker")
    if accelerator == "cuda":
        devices = f"{count(machine.ranks, 'GPU')} ({torch.cuda.get_device_properties(0).name})"
    nodes = f" across {machine.num_nodes} nodes" * (machine.num_nodes > 1)
    precision = f", at precision {machine.precision}" * signals
    wait = " Compiling first, which can take minutes." * (machine.compile and signals)
    print(f"Training on {devices}{nodes}{precision}.{wait}", file=sys.stderr, flush=True)


def _with_precision(arguments: dict[str, Any], precision: str, accelerator: str) -> dict[str, Any]:
    """As a plug-in, because Lightning's own flag turns float16 into bfloat16 on a CPU."""
    if precision == "32":
        return arguments
    if precision == "bf16":
        mixed = MixedPrecision("bf16-mixed", accelerator)
    else:
        mixed = MixedPrecision("16-mixed", accelerator, torch.amp.GradScaler(accelerator))
    return arguments | {"plugins": [*arguments.get("plugins", []), mixed]}


class LoopbackDDP(DDPStrategy):
    """For ranks on one machine. Their sockets have no password, so no other may reach them."""

    def setup_distributed(self) -> None:
        loopback = socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        self.set_world_ranks()
        assert self.cluster_environment
        address, rank = ("127.0.0.1", self.cluster_environment.main_port), self.global_rank
        # Whatever its host, a TCPStore listens on every interface unless it is handed a socket.
        listener = socket.create_server(address).detach() if rank == 0 else None
        store = torch.distributed.TCPStore(
            *address, self.world_size, is_master=rank == 0, master_listen_fd=listener
        )
        backend = self._get_process_group_backend()
        torch.distributed.init_process_group(
            backend, store=store, rank=rank, world_size=self.world_size
        )
        atexit.register(torch.distributed.destroy_process_group)
        super().setup_distributed()


def parallelism(machine: Machine) -> dict[str, Any]:
    """The Trainer's arguments for this machine."""
    cluster: ClusterEnvironment = LightningEnvironment()
    if machine.ranks == 1:
        return {"devices": 1, "plugins": [cluster]}
    strategy = DDPStrategy
    if under_torchrun():
        cluster = TorchElasticEnvironment()
    elif srun_tasks() > 1:
        # Lightning's own requeueing would resume any hpc_ckpt file that it finds.
        cluster = SLURMEnvironment(auto_requeue=False)
    else:
        strategy = LoopbackDDP
    return {
        "devices": machine.devices,
        "num_nodes": machine.num_nodes,
        "strategy": strategy(cluster_environment=cluster, broadcast_buffers=False),
    }


@contextmanager
def compiled(module: NightsModule, backend: str = "inductor") -> Iterator[None]:
    """Compile the step, from signals to loss, for any length. Hand the module back as it was."""
    vars(module)["batch_loss"] = torch.compile(module.batch_loss, dynamic=True, backend=backend)
    try:
        # Otherwise constants become symbols too, which a custom autograd function cannot take,
        # and sizes that happen to be equal in the first step are taken to be always so.
        with (
            torch._dynamo.config.patch(specialize_float=True),
            shapes_config.patch(use_duck_shape=False),  # type: ignore[attr-defined]
        ):
            yield
    finally:
        del vars(module)["batch_loss"]


@contextmanager
def _contained(threads: int, accelerator: str) -> Iterator[None]:
    """Keep Lightning's chatter and its changes to the process away from the caller."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels, threads_before = [one.level for one in loggers], torch.get_num_threads()
    on_interrupt = signal.getsignal(signal.SIGINT)
    gpus = [0] if accelerator == "cuda" and "LOCAL_RANK" not in os.environ else []
    with warnings.catch_warnings(), torch.random.fork_rng(devices=gpus):
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        torch.set_num_threads(threads)
        try:
            yield
        except SIGTERMException:
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as stop:
            # Lightning turns Ctrl-C into an exit, which would end a notebook's kernel.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise
        finally:
            torch.set_num_threads(threads_before)
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
            if on_interrupt is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, on_interrupt)


@contextmanager
def _memory_advice(module: NightsModule) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator raises a plain RuntimeError.
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not any(
            words in str(error) for words in ("can't allocate memory", "out of memory")
        ):
            raise
        settings, pieces = module.data.training, module.data.machine.accumulate
        lower = f"training.batch_rows from {settings.batch_rows}"
        if module.data.source.shapes:
            lower = f"training.batch_hours from {settings.batch_hours:g}"
        raise SominferError(
            f"Out of memory. Lower {lower}, or train the same model in smaller pieces with "
            f"--accumulate {2 * pieces}."
        ) from None
