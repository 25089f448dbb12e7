# shellcheck shell=bash
# Where a Slurm and its source come from: this machine, or a root in the cache.

SLURM_PACKAGES=(munge slurmctld slurmd slurm-client slurmdbd slurm-wlm-mysql-plugin)

# Where a root that someone prepared has the source of its Slurm.
PREPARED_SOURCE=/usr/src/slurm

# slurm_root host|NAME: prints the root directory that holds that Slurm. Unless the cache has a root of that name,
# it is a Debian suite's, and is installed. Needs root.
slurm_root() {
    local suite=$1
    if [[ $suite == host ]]; then
        # Adding packages to a Slurm that someone else set up could upgrade or replace it.
        if [[ -z $(missing_packages "${SLURM_PACKAGES[@]}") ]] || ! host_has_slurm; then
            need_packages "${SLURM_PACKAGES[@]}"
            echo /
            return
        fi
        suite=$(debian_suite)
    fi
    make_once "$CACHE/roots/$suite" make_root "$suite"
    echo "$CACHE/roots/$suite"
}

host_has_slurm() { [[ -e /etc/slurm/slurm.conf || -n $(command -v sinfo slurmd slurmctld slurmdbd) ]]; }

# Does in new namespaces what clusters and Debian roots do, in the folder where they do it.
namespaces_work() {
    local folder status=0
    mkdir -p "$CACHE" && folder=$(mktemp -d -p "$CACHE") || return
    # shellcheck disable=SC2016 # The inner shell expands it.
    unshare --net --mount --uts --ipc --pid --fork --mount-proc bash -ec '
        ip link set lo up
        mknod "$0/null" c 1 3
        : >"$0/null"
        cp /bin/true "$0"
        "$0/true"
        mount -t tmpfs none "$0"
        chroot / true' "$folder" || status=$?
    rm -rf --one-file-system "$folder"
    return $status
}

# Needs root.
need_namespaces() {
    local told
    need "the ip command" iproute2 ip -V
    told=$(namespaces_work 2>&1) || die "cannot make a private cluster here: $told
A container must be privileged. A chroot must be a mount point, with /proc, /sys and /dev mounted.
SLEDGER_CACHE ($CACHE) must be on a file system without nodev and noexec."
}

# need_cluster TEXT [OPTION]...: a cluster without our plugins must start, and run this shell text as a job.
need_cluster() {
    local name=trial-$$ text=$1 cluster=$CHECKOUT/scripts/cluster empty status=0
    shift
    say "trying a private Slurm"
    empty=$(mktemp -d)
    "$cluster" start "$name" --dist "$empty" "$@" || status=$?
    rmdir "$empty"
    ((status == 0)) || exit $status
    "$cluster" as "$name" alice timeout 120 srun sh -ec "$text" >/dev/null || status=$?
    "$cluster" stop "$name"
    ((status == 0)) || die "a private Slurm cannot run this job here: $text"
}

make_root() {
    local suite=$1 root=$2
    need_namespaces
    need debootstrap debootstrap debootstrap --version
    [[ -e /usr/share/debootstrap/scripts/$suite ]] ||
        die "$suite is neither a Debian suite that debootstrap knows, nor a root in $CACHE/roots"
    say "making a Debian $suite root with its Slurm in ${root%/*} (about two minutes, 300 MB, once)"
    # In a mount namespace, an interrupted run leaves nothing mounted.
    unshare --mount debootstrap --variant=minbase "$suite" "$root" >"$root.log" ||
        die "debootstrap failed: see $root.log"
    cp /etc/hosts /etc/resolv.conf "$root/etc/"
    need_packages_in "$root" "${SLURM_PACKAGES[@]}" procps iproute2
    chroot "$root" apt-get clean
    rm "$root.log"
}

# need_packages_in ROOT PACKAGE...
need_packages_in() {
    local root=$1
    shift
    if [[ $root == / ]]; then
        need_packages "$@"
    elif [[ $(DPKG_ADMINDIR=$root/var/lib/dpkg missing_packages "$@") ]]; then
        say "installing in $root: $*"
        unshare --mount --pid --fork --root="$root" --mount-proc \
            bash -c "$(<"$CHECKOUT/scripts/lib/install-packages")" install-packages "$@" >&2
    fi
}

# slurm_version_in TREE: prints the version of a source tree.
slurm_version_in() { awk '$1 == "Version:" { print $2 }' "$1/META"; }

# slurm_source ROOT: prints the source tree of its Slurm.
slurm_source() {
    if [[ $1 != / && -f $1$PREPARED_SOURCE/META ]]; then
        echo "$1$PREPARED_SOURCE"
    else
        debian_slurm_source "$1" "$CACHE/sources"
    fi
}

# debian_slurm_version ROOT: prints the version of Debian's Slurm there, if it has one.
debian_slurm_version() {
    dpkg-query --admindir="$1/var/lib/dpkg" -Wf '${db:Status-Status} ${source:Version}\n' \
        slurm-wlm-basic-plugins 2>/dev/null | sed -n 's/^installed //p' || true
}

# debian_slurm_source ROOT FOLDER: prints the source tree of Debian's Slurm in ROOT, kept in FOLDER.
# Where there is no Slurm yet, it is that of the one that apt would install.
debian_slurm_source() {
    local root=$1 version tree
    version=$(debian_slurm_version "$root")
    tree=$2/slurm-${version:-$(debian_suite)}
    make_once "$tree" download_slurm_source "$root" "$version"
    echo "$tree"
}

# Asks the root's own mirrors for source, through private lists, so that apt's settings stay as they are.
download_slurm_source() {
    local root=$1 version=$2 tree=$3 work=$3.apt list
    need dpkg-source dpkg-dev dpkg-source --version
    say "downloading the source of Debian's Slurm $version"
    rm -rf "$work"
    mkdir -p "$work"/{sources,lists/partial,cache}
    for list in "$root"/etc/apt/sources.list "$root"/etc/apt/sources.list.d/*.{list,sources}; do
        if grep -qs debian "$list"; then
            sed -E '/^deb-src/d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" >"$work/sources/${list##*/}"
        fi
    done
    local apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$work/sources"
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update || true
    # Debian's later revisions of one release keep its structures, and replace the earlier ones on the mirrors.
    env -C "$work" "${apt[@]}" source "slurm-wlm${version:+=$version}" >/dev/null ||
        env -C "$work" "${apt[@]}" source slurm-wlm >/dev/null ||
        die "apt has no source for Slurm $version: unpack that release's tarball and set SLURM_SOURCE to it"
    [[ -z $version || -d $work/slurm-wlm-${version%-*} ]] ||
        die "apt's source is not Slurm $version: unpack that release's tarball and set SLURM_SOURCE to it"
    mv "$work"/slurm-wlm-*/ "$tree"
    rm -rf "$work"
}
