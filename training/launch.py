"""Who starts the ranks: Lightning on one node, or torchrun or srun on any number."""

import atexit
import os
import socket
from typing import Any

import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from sominfer.errors import SominferError
from sominfer.training.settings import Machine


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
    if TorchElasticEnvironment.detect():
        cluster = TorchElasticEnvironment()
    elif _srun_tasks() > 1:
        # Lightning's own requeueing would resume any hpc_ckpt file that it finds.
        cluster = SLURMEnvironment(auto_requeue=False)
    else:
        strategy = LoopbackDDP
    return {
        "devices": machine.devices,
        "num_nodes": machine.num_nodes,
        "strategy": strategy(cluster_environment=cluster, broadcast_buffers=False),
    }


def check_launch(machine: Machine) -> None:
    """Refuse flags that disagree with the launcher. The ranks would hang, or each train alone."""
    if TorchElasticEnvironment.detect():
        launcher, started = "torchrun", int(os.environ["WORLD_SIZE"])
        on_each = os.environ["LOCAL_WORLD_SIZE"]
    elif (started := _srun_tasks()) > 1:
        launcher, on_each = "srun", os.environ.get("SLURM_NTASKS_PER_NODE", "")
        if not on_each:
            raise SominferError(
                f"srun started {started} processes without --ntasks-per-node. Give that, in place "
                "of --ntasks, as the number of devices on each node."
            )
    elif machine.num_nodes > 1:
        raise SominferError(
            f"--num-nodes is {machine.num_nodes}, but nothing has started the other nodes. "
            "Add --srun in an sbatch job, or launch it with torchrun."
        )
    else:
        return
    if (started, on_each) != (machine.ranks, str(machine.devices)):
        raise SominferError(
            f"{launcher} started {started} processes, {on_each} on this node, but --devices is "
            f"{machine.devices} and --num-nodes is {machine.num_nodes}. Set --devices to the "
            "processes on each node, and --num-nodes to the nodes."
        )


def _srun_tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
