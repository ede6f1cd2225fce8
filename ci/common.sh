# shellcheck shell=bash
# What the scripts in ci/ share. Sourcing it moves to the root of the checkout.

script=ci/$(basename -- "$0")
cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.." || exit 2
root=$PWD
jobs=$(nproc)

step() {
    printf '\n== %s\n' "$*"
}

die() {
    printf '%s: %s\n' "$script" "$2" >&2
    exit "$1"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo "$@"
    fi
}

# Shows a command's output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    ((status == 0)) || printf '%s\n' "$output" >&2
    return "$status"
}

# Prints the packages of those groups of ci/packages that are not installed.
missing_packages() {
    local package group
    while read -r package group _; do
        [[ $package == [a-z]* && " $* " == *" $group "* ]] || continue
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || echo "$package"
    done <"$root/ci/packages"
}

install_packages() {
    local missing
    if ! command -v apt-get >/dev/null; then
        echo "$script: no apt-get here, so assuming the equivalents of ci/packages are installed" >&2
        return
    fi
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || command -v sudo >/dev/null ||
        die 3 "there is no sudo; as root, run: apt-get install ${missing[*]}"

    step "Installing ${missing[*]}"
    # One unreachable source should not stop it; the install says whether it mattered.
    quietly as_root apt-get update || true
    quietly as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" ||
        die 3 "could not install: ${missing[*]}"
}

# The scripts' results must not depend on the caller's settings.
forget_settings() {
    local name
    for name in "${!FERRY_@}"; do
        [[ $name == FERRY_RXE_* || $name == FERRY_EXEC_* ]] || unset "$name"
    done
}

# configure PRESET [CMAKE OPTION...]
configure() {
    local preset=$1
    shift
    quietly cmake --preset "$preset" "$@"
}

# build PRESET [CMAKE OPTION...]
# The compiler gives way to any tests that run beside it, which have deadlines.
build() {
    configure "$@" && quietly nice cmake --build --preset "$1" --parallel "$jobs"
}

# Both count only when a directory is first configured.
! command -v ninja >/dev/null || export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
! command -v ccache >/dev/null || export CMAKE_C_COMPILER_LAUNCHER=${CMAKE_C_COMPILER_LAUNCHER-ccache}
