#!/usr/bin/env bash
# ferry mpirun on launchers that only print what they are given, and ferry validate --mpi.
set -euo pipefail
# shellcheck source=tests/cli/expect.sh
source "$(dirname -- "$0")/../../cli/expect.sh"

# launcher NAME VERSION
launcher() {
    printf '#!/bin/sh\n[ "$%s" != --version ] || exec echo "%s"\nenv; echo "given $*"; exit 5\n' 1 "$2" >"$1"
    chmod +x "$1"
}

launcher open 'mpirun (Open MPI) 4.1.4'
launcher hydra 'HYDRA build details:'
launcher intel 'Intel(R) MPI Library for Linux* OS'

FI_PROVIDER=tcp FERRY_JOB_KEY=1 expect 5 mpirun --launcher ./open --oversubscribe -n 1 a --help : -n 1 b
has out FI_PROVIDER=ferry
has out OMPI_MCA_btl=self
grep -qE -- '-x FERRY_JOB_KEY .*--oversubscribe -n 1 a --help : .*-x FERRY_JOB_KEY .*-n 1 b$' out ||
    fail "the key is not passed on to both programs"
first=$(grep -E '^FERRY_JOB_KEY=[0-9]{10}' out)
expect 5 mpirun --launcher ./hydra -n 1 a
has out 'given -n 1 a'
has out MPIR_CVAR_CH4_NETMOD=ofi
! grep -x "$first" out || fail "two jobs have one key"
I_MPI_FABRICS=shm:ofi expect 5 mpirun --launcher ./intel -n 1 a
has out I_MPI_FABRICS=shm:ofi
has out I_MPI_OFI_LIBRARY_INTERNAL=0

expect 0 mpirun --dry-run --launcher ./hydra -n 1 'a;b c'
! grep -E 'FERRY_JOB_KEY=[0-9]' out || fail "a key was printed"
sh out >ran || true
has ran 'given -n 1 a;b c'
grep -qE '^FERRY_JOB_KEY=[0-9]+$' ran || fail "the script draws no key"

refused "expected the launcher's arguments" mpirun
refused 'would take the job past ferry' mpirun --mca pml ob1 -n 1 a
refused 'would take the job past ferry' mpirun -genv FI_PROVIDER tcp -n 1 a
FERRY_ROLE=fat refused "FERRY_ROLE is 'fat'" mpirun -n 1 a
FERRY_QUEUE_DEPTH=0 refused FERRY_QUEUE_DEPTH mpirun -n 1 a
expect 3 mpirun --launcher ./absent -n 1 a
has err 'cannot run ./absent'

refused 'does not go with --mpi' validate --mpi --soak 1s
refused 'go with --mpi' validate --ranks 4
if ! command -v mpicc >/dev/null; then
    echo "skipped: ferry validate --mpi needs an MPI with its compiler"
    exit 77
fi
MPICC=false expect 3 validate --mpi --provider tcp
has err 'false cannot build'
FERRY_SCIF_DIR=$scratch/machine expect 0 validate --mpi --provider tcp --bus shim --only alltoall --json
jq -e '.verdict == "pass" and .bytes > 300000' out >/dev/null || fail "too little went through"
expect 0 doctor --json
jq -e .mpi.usable out >/dev/null || fail "the doctor does not see the provider"
