"""Relax modules for tests, and the real VM as the measure of what they allocate."""

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir, tirx
from tvm.script import relax as script_relax

PLANNING = ("LegalizeOps", "RewriteDataflowReshape", "ToNonDataflow", "RemovePurityChecking")
PLANNING += ("CallTIRRewrite", "StaticPlanBlockMemory")
AFTER_PLANNING = ("LowerAllocTensor", "KillAfterLastUse", "LowerRuntimeBuiltin")
AFTER_PLANNING += ("ComputePrimValue", "VMShapeLower", "AttachGlobalSymbol")


def tensor(name, *shape, dtype="float32"):
    return relax.Var(name, relax.TensorType(shape, dtype))


def size(name):
    return tvm.tirx.Var(name, "int64")


def module_of(compute, *parameters, **attrs):
    builder = relax.BlockBuilder()
    with builder.function("main", list(parameters), attrs=attrs or None):
        with builder.dataflow():
            result = builder.emit_output(compute(*parameters))
        builder.emit_func_output(result)
    return builder.get()


def perceptron(rows, **attrs):
    op = relax.op
    return module_of(
        lambda x, w1, b1, w2: op.matmul(op.nn.relu(op.add(op.matmul(x, w1), b1)), w2),
        *(tensor("x", rows, 48), tensor("w1", 48, 32), tensor("b1", 32), tensor("w2", 32, 5)),
        **attrs,
    )


def parse(source):
    return tvm.script.from_source(source, {"I": ir, "R": script_relax, "T": tirx})


def apply(mod, passes):
    for name in passes:
        mod = getattr(relax.transform, name)()(mod)
    return mod


def planned(mod):
    return apply(mod, PLANNING)


def build(planned_mod):
    rest = tvm.transform.Sequential([getattr(relax.transform, n)() for n in AFTER_PLANNING])
    return relax.build(planned_mod, "llvm", relax_pipeline=rest)


def vm_bytes(executable, mod, function="main", *, condition=True, **dims):
    """What one call asks of the VM's allocator."""
    machine, sizes = relax.VirtualMachine(executable, tvm.cpu()), []

    def watch(func, name, before, result, *args):
        if before and name == "vm.builtin.alloc_storage":
            sizes.append(int(np.prod(list(args[1]))))
        return 0

    def argument(declared):
        shape = [dims[d.name] if hasattr(d, "name") else int(d) for d in declared.shape.values]
        dtype = str(declared.dtype.dtype)
        return tvm.runtime.tensor(np.full(shape, condition and dtype == "bool", dtype))

    machine.set_instrument(watch)
    machine[function](*(argument(parameter.ty) for parameter in mod[function].params))
    return sum(sizes)
