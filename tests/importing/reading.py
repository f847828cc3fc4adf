"""A loaded task's parts, in forms that are short to compare."""

import runpy

import torch


def shapes(task):
    return {name: " x ".join(extent.text for extent in tensor.shape) for name, tensor in task.tensors.items()}


def bounds(task, name):
    tensor = task.tensors[name]
    return tuple(bound and bound.text for bound in (tensor.min, tensor.max))


def relations(task):
    return sorted(relation.text for relation in task.where)


def written_function(named):
    return runpy.run_path(str(named.file))[named.name]


def generated(task, seed=0, **dims):
    return written_function(task.generator)(
        dims, torch.float32, torch.device("cpu"), torch.Generator().manual_seed(seed)
    )
