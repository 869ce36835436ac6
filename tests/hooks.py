"""Code for sitecustomize.py, which Python runs as it starts. So it reaches the workers, also in a pod."""

_ON_IMPORT = """
import importlib.machinery, os, signal, sys, time

class Finder:
    def find_spec(name, path, target=None):
        if name == "finetune_runtime.engine.{module}":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), patch(module))
            return spec

if loaded := sys.modules.get("finetune_runtime.engine.{module}"):
    patch(loaded)
else:
    sys.meta_path.insert(0, Finder)
"""
_SABOTAGE = """
def patch(module):
    backward, passes = module.UnpaddedPath.backward, iter(range(10**9))

    def faulty(path, batch, first, last):
        if {when}:
            {fault}
        backward(path, batch, first, last)

    module.UnpaddedPath.backward = faulty
"""
_HOLD = """
def patch(module):
    from finetune_runtime.utils import heartbeat

    take_step = module.Trainer._take_step

    def held(trainer):
        checkpoint = trainer._config.checkpoint
        if trainer._step == {steps} + (checkpoint.step if checkpoint else 0):
            trainer._report(module.Reason.TRAINING, force=True)
            while not (trainer._must_stop() or os.path.exists({release!r})):
                heartbeat.beat("held by a test")
                time.sleep(0.05)
        take_step(trainer)

    module.Trainer._take_step = held
"""
_SLOW = """
def patch(module):
    take_step = module.Trainer._take_step
    module.Trainer._take_step = lambda trainer: (time.sleep(0.2 * (trainer._step > 30)), take_step(trainer))
"""
_SLOW_EXPORT = """
def patch(module):
    from dataclasses import replace
    from finetune_api.spec.root import Publish
    from finetune_runtime.engine.export import folder

    folder._SLOWEST_BYTES_A_SECOND, folder.upload = {bytes_a_second}, lambda *_: time.sleep({seconds})
    module.write_export = lambda config, *rest: folder.write_export(
        replace(config, spec=config.spec.replace(publish=Publish(repo="team/model"))), *rest
    )
"""
SLOW = _SLOW + _ON_IMPORT.format(module="trainer")
"""A long job leaves the cores to others."""
CRASH, HANG = "os.kill(os.getpid(), signal.SIGSEGV)", "time.sleep(600)"


def sabotage(fault, when="True"):
    """Of the unpadded path's backward pass."""
    return _SABOTAGE.format(fault=fault, when=when) + _ON_IMPORT.format(module="paths.unpadded")


def hold(steps, release="/nowhere"):
    """Each attempt waits after so many steps of its own, until it is told to stop or that file exists."""
    return _HOLD.format(steps=steps, release=str(release)) + _ON_IMPORT.format(module="trainer")


def slow_export(seconds, bytes_a_second):
    """The export publishes, is silent for so long, and asks for time by that rate."""
    return _SLOW_EXPORT.format(seconds=seconds, bytes_a_second=bytes_a_second) + _ON_IMPORT.format(
        module="export.stages"
    )
