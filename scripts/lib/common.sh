# shellcheck shell=bash
# What every script needs: messages, root, the cache, and Debian's packages.

set -euo pipefail
shopt -s inherit_errexit
PATH=$PATH:/usr/sbin:/sbin

CHECKOUT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# Debian roots, Slurm's source and running clusters. All checkouts share it.
CACHE=${SLEDGER_CACHE:-/var/cache/slurm-ledger}
export CHECKOUT CACHE

say() { echo "${0##*/}: $*" >&2; }

die() {
    say "$@"
    exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^$/s/^# \?//p' "$0"; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "this needs root, and sudo is not installed: run it as root"
        sudo SLEDGER_CACHE="$CACHE" "$@"
    fi
}

# wait_for WHAT COMMAND...: tries the command until it succeeds.
wait_for() {
    local what=$1 deadline=$((SECONDS + 120))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "gave up waiting for $what"
        sleep 0.1
    done
}

# make_once PATH COMMAND...: unless PATH exists, has COMMAND make it under another name, which is
# its last argument. Others wait meanwhile, and nobody sees a half-made one.
make_once() {
    local path=$1
    shift
    [[ ! -e $path ]] || return 0
    mkdir -p "$(dirname "$path")"
    (
        flock 9
        [[ ! -e $path ]] || exit 0
        rm -rf --one-file-system "$path.partial"
        "$@" "$path.partial" >&2 9>&-
        mv "$path.partial" "$path"
    ) 9>"$path.lock"
}

debian_suite() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

is_installed() { [[ $(dpkg-query -Wf '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Prints those of the packages that are not installed.
missing_packages() {
    local package
    for package; do is_installed "$package" || echo "$package"; done
}

need_packages() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} > 0)) || return 0
    command -v apt-get >/dev/null || die "this needs Debian, to install: ${missing[*]}"
    say "installing Debian packages: ${missing[*]}"
    as_root "$CHECKOUT/scripts/lib/install-packages" "${missing[@]}" >&2
}

# need WHAT 'PACKAGE...' PROBE...: unless the probe succeeds, installs Debian's packages, and tries it again.
need() {
    local what=$1 packages told
    read -ra packages <<<"$2"
    shift 2
    ! "$@" >/dev/null 2>&1 || return 0
    ! command -v apt-get >/dev/null || need_packages "${packages[@]}"
    told=$("$@" 2>&1) ||
        die "this needs $what${packages:+ (on Debian: ${packages[*]})}, which does not work here:"$'\n'"$(tail <<<"$told")"
}
