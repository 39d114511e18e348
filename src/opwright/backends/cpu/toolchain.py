"""How the build treats CPU targets."""

from __future__ import annotations

from collections.abc import Iterator

from opwright.backends.cpu.hardware import baseline, x86_64
from opwright.backends.targets import Target
from opwright.backends.toolchain import DeviceToolchain, Needs, Note


class CpuToolchain(DeviceToolchain):
    variables = ("CXX", "CXXFLAGS", "OMP_NUM_THREADS")

    def default_targets(self, needs: Needs, note: Note) -> list[Target]:
        machine = self.build.compiler.machine
        usual = [baseline(machine), x86_64(3), x86_64(4)]
        targets = {target for target in (*usual, *needs.minimums) if target.machine == machine}
        return sorted(targets, key=lambda target: target.order)

    def doctor(self) -> dict[str, Iterator[str]]:
        return {}  # every build needs the CPU and its compiler, so the command has those itself

    def host_variant(self, target: Target) -> str:
        return target.name

    def portable_flags(self) -> tuple[str, ...]:
        if self.build.compiler.family != "gcc":
            return ()
        # gcc then interleaves two vectors, and keeps expressions in registers.
        return (
            "-fschedule-insns",
            "-fsched-pressure",
            "-fno-unswitch-loops",  # each flag in a loop would double it
            "--param=sra-max-scalarization-size-Ospeed=4096",
        )
