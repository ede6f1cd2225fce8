#!/bin/bash
# usage: test_bisect.sh SOURCE_DIRECTORY
# ci/bisect, in a history whose `ferry` is a script that does as the file `state` says.
set -euo pipefail
command -v git >/dev/null || { echo "skipped: no git" && exit 77; }
source=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@localhost
export GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@localhost

git init -q -b main .
mkdir ci
cp "$source/ci/bisect" ci
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.21)
project(stand_in NONE)
file(STRINGS state state)
if(state MATCHES broken)
  message(FATAL_ERROR "It does not build.")
endif()
configure_file(ferry bin/ferry @ONLY)
add_custom_target(ferry)
END
cat >ferry <<'END'
#!/bin/bash
case "$1 @state@" in
"run old"*) ! grep -q new_key "$2" || { echo "$2:2: unknown key 'new_key'" >&2 && exit 2; } ;;
"run other"*) echo '"kind": "leak"' && exit 1 ;;
"run faulty"* | "fuzz shifted"*) echo '"kind": "stall"' && exit 1 ;;
esac
echo '"verdict": "pass"'
END
chmod +x ferry
printf '[proxy]\nnew_key = 1\n' >finding.ini
for state in old1 old2 other broken1 sound shifted1 shifted2 broken2 faulty1 faulty2; do
    echo "$state" >state
    git add . && git commit -q -m "$state" && git tag "$state"
done

# check STATUS TEXT ARGUMENT...
check() {
    local status=0
    ci/bisect "${@:3}" >out 2>&1 || status=$?
    [[ $status == "$1" ]] && grep -q "$2" out && return
    echo "FAILED: ci/bisect ${*:3} exited $status"
    cat out
    exit 1
}

check 0 "stall finding came with $(git rev-parse shifted1) shifted1" finding.ini old1 faulty2
check 1 "$(git rev-parse broken2)" --runs 0 finding.ini shifted2 faulty1
check 2 'GOOD has the finding too' finding.ini faulty1 faulty2
check 2 'BAD does not give a finding' finding.ini old1 sound
check 2 'GOOD must come before BAD' finding.ini faulty2 old1
check 2 'no commit absent' finding.ini absent faulty2
[[ $(git rev-parse HEAD) == "$(git rev-parse faulty2)" ]]
