# shellcheck shell=bash
# Builds for other systems than this one, with conda-forge's Rust, C compiler and old glibc.

# Enterprise Linux 8 has it.
OLDEST_GLIBC=2.28

portable_tools() { echo "$(target_folder)/portable/tools-$(minimum_rust)"; }

conda_triple() { echo "$(uname -m)-conda-linux-gnu"; }

# install_portable_tools FOLDER MARK
install_portable_tools() {
    local platform=linux-${HOSTTYPE/x86_64/64}
    command -v micromamba >/dev/null || die "a portable build needs micromamba, to install conda-forge's compilers"
    say "installing Rust $(minimum_rust), gcc and glibc $OLDEST_GLIBC from conda-forge in $1"
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --channel conda-forge \
        "rust=$(minimum_rust)" "gcc_impl_$platform=14" "sysroot_$platform=$OLDEST_GLIBC"
    # Or daemons would look for libraries in this folder. sed writes a new file, so conda's cache stays as it is.
    sed -i 's/%{!static:-rpath [^}]*}//' "$1"/lib/gcc/*/*/specs
    touch "$2"
}

# From here on cargo is the oldest that we support, and builds for the oldest glibc, in a target folder of its own.
use_portable_tools() {
    local tools compiler
    tools=$(portable_tools)
    compiler=$tools/bin/$(conda_triple)-gcc
    need "a C compiler" "gcc libc6-dev" in_scratch c_compiles
    need_libclang
    # Before that, even /etc/passwd is read by a library that is loaded at run time.
    is_at_least "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)" 2.34 ||
        die "the static sledger is linked with this machine's glibc, which must be 2.34 or later"
    make_once "$tools.complete" install_portable_tools "$tools"
    # For the last crate alone. It is linked with this machine's glibc, which has /etc/passwd and DNS built in, but by the
    # linker that goes with the assembler: ld 2.40 turns a newer one's `push` of an address into a call.
    # shellcheck disable=SC2034 # For scripts/build.
    STATIC_FLAGS=(-C target-feature=+crt-static -C linker=cc -C strip=symbols -C "link-arg=-B$tools/$(conda_triple)/bin")
    export PATH=$tools/bin:$PATH RUSTC=$tools/bin/rustc CC=$compiler AR=$compiler-ar
    export CARGO_TARGET_DIR=${tools%/*} "CARGO_TARGET_${HOSTTYPE^^}_UNKNOWN_LINUX_GNU_LINKER=$compiler"
}

# copy_old_system FOLDER: makes it a root that holds the oldest glibc and libgcc, and nothing else.
copy_old_system() {
    local tools
    tools=$(portable_tools)
    [[ -e $tools.complete ]] || die "there is no $tools: run scripts/build with PORTABLE=yes first"
    cp --archive "$tools/$(conda_triple)/sysroot/lib64" "$1/"
    cp --dereference "$tools/lib/libgcc_s.so.1" "$1/lib64/"
    ln -s lib64 "$1/lib"
}
