# shellcheck shell=bash
# The stages of scripts/test: what each needs, and which tests are whose.

# An ignored test names its stage: #[ignore = "needs WHAT: scripts/test STAGE"]. The other tests are unit's.
CARGO_STAGES=(unit tools browser root corpus)
# Each of the others has a function stage_NAME in scripts/test.
STAGES=(format shell python clippy "${CARGO_STAGES[@]}" slurm)
# These compile the plugins, which takes libclang and Slurm's source.
COMPILING="clippy ${CARGO_STAGES[*]} slurm matrix platforms"

declare -A PACKAGES=(
    [shell]=shellcheck
    [python]=python3-venv
    [unit]=tzdata
    [tools]="tzdata python3 python3-scipy python3-simgrid python3-yaml python3-aiosmtpd python3-venv msmtp openssl
        poppler-utils prometheus"
    [browser]="python3 python3-selenium chromium chromium-driver"
    [root]=mount
    [corpus]="tzdata python3"
    [slurm]="tzdata python3 python3-aiosmtpd nginx libapache2-mod-passenger curl
        iproute2 procps faketime mariadb-server-core mariadb-client-core debootstrap dpkg-dev rpm"
    [platforms]="iproute2 procps debootstrap dpkg-dev rpm"
)
PACKAGES[matrix]=${PACKAGES[slurm]}

# What jobs in the clusters with the host's Slurm run.
JOB_PACKAGES=(snakemake)

# is_among WORD OTHER...
is_among() { [[ $1 != *" "* && " ${*:2} " == *" $1 "* ]]; }

# any_among 'WORD...' OTHER...
any_among() {
    local word
    for word in $1; do ! is_among "$word" "${@:2}" || return 0; done
    return 1
}

# python_imports PACKAGE...: Debian's Python packages are for Debian's interpreter, whichever python3 is first on PATH.
python_imports() {
    local package modules=()
    for package; do
        [[ $package != python3-venv ]] || modules+=(ensurepip)
        [[ $package != python3-* ]] || modules+=("$(dpkg --listfiles "$package" |
            sed -nE 's,^/usr/lib/python3/dist-packages/([a-z][a-z0-9_]*)(/__init__\.py|\.py|\..*\.so)$,\1,p')")
    done
    /usr/bin/python3 -c 'import sys; [__import__(name) for name in " ".join(sys.argv[1:]).split()]' "${modules[@]}"
}

# need_for_stages STAGE...: installs and tries what they need, and no more.
need_for_stages() {
    local stage packages=()
    ! is_among prerequisites "$@" || set -- "$@" "${STAGES[@]}"
    # All in one, since each call of apt takes seconds.
    mapfile -t packages < <(for stage; do xargs -rn1 <<<"${PACKAGES[$stage]:-}"; done | sort -u)
    need_packages "${packages[@]}"
    [[ ${packages[*]} != *python3* ]] || need "Debian's Python and its packages" "" python_imports "${packages[@]}"
    ! is_among shell "$@" || need shellcheck "" shellcheck --version
    if is_among browser "$@"; then
        need Chromium "" chromium --version
        need ChromeDriver "" chromedriver --version
        need npm npm npm --version
    fi
    if any_among "$COMPILING" "$@"; then
        need_rust
    elif any_among "format licences" "$@"; then
        need_cargo
    fi
    ! any_among "format clippy" "$@" || need_rust_linters
    ! any_among "slurm matrix" "$@" || need_host_cluster
}

need_host_cluster() {
    "$CHECKOUT/scripts/cluster" install host "${JOB_PACKAGES[@]}"
    need_cluster 'snakemake --version' --accounting
    need "virtual Ethernet (the kernel's veth)" "" as_root unshare --net ip link add type veth
    [[ $(uname -m) == x86_64 ]] || die "the stage slurm has a virtual machine, which needs an x86-64 host"
}

# steps_of STAGE...: prints a line for each, but one for all of CARGO_STAGES that run as this user.
steps_of() {
    local stage steps=() shared=''
    for stage; do
        if ! is_among "$stage" "${CARGO_STAGES[@]}" || [[ $stage == root && $EUID != 0 ]]; then
            steps+=("$stage")
        elif [[ $shared ]]; then
            steps[shared]+=" $stage"
        else
            shared=${#steps[@]}
            steps+=("$stage")
        fi
    done
    for stage in "${steps[@]}"; do echo "$stage"; done
}

# Prints the stage and name of each ignored test, and dies if one has no stage.
ignored_tests() {
    local names reasons name stage
    names=$(workspace_tests --quiet -- --list --ignored | sed -n 's/: test$//p')
    # Listings lack the reasons. Asked for benchmarks, libtest runs no test and gives them.
    reasons=$(workspace_tests --quiet -- --bench --format pretty --color never)
    for name in $names; do
        stage=$(sed -n "s|^test $name \.\.\. ignored, needs .*: scripts/test \([a-z]*\)$|\1|p" <<<"$reasons")
        if [[ $stage == unit ]] || ! is_among "$stage" "${CARGO_STAGES[@]}"; then
            die "no stage runs $name: give it #[ignore = \"needs WHAT: scripts/test STAGE\"]," \
                "with one of: ${CARGO_STAGES[*]:1}"
        fi
        echo "$stage $name"
    done
}

# libtest_selection STAGE...: prints the arguments that run their tests, one a line.
# It names those to leave out, so that a mistake here runs too many tests and not too few.
libtest_selection() {
    local ignored stage name
    ignored=$(ignored_tests)
    echo --exact
    [[ $* != unit ]] || return 0
    if is_among unit "$@"; then echo --include-ignored; else echo --ignored; fi
    while read -r stage name; do
        [[ ! $name ]] || is_among "$stage" "$@" || echo "--skip=$name"
    done <<<"$ignored"
}
