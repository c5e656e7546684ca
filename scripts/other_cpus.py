"""The environment variables that give a process the kernels of an older kind of x86 CPU.

python scripts/other_cpus.py sse make table2   # runs the command with them

They cover OpenBLAS, MKL, torch's and NumPy's own loops, and the C library's sine and exponential.
"""

import os
import sys

WITHOUT_FMA = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX512F",
}
KERNELS = {
    "avx": WITHOUT_FMA | {"OPENBLAS_CORETYPE": "Sandybridge"},
    "sse": WITHOUT_FMA | {"OPENBLAS_CORETYPE": "Nehalem"},
}

if __name__ == "__main__":
    kind, *command = sys.argv[1:]
    os.execvpe(command[0], command, os.environ | KERNELS[kind])
