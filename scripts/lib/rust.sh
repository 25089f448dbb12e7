# shellcheck shell=bash
# A Rust toolchain that is new enough, and what our crates need to build.

# is_at_least VERSION MINIMUM
is_at_least() { printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

# Keeps the toolchain on PATH if it will do, and else takes Debian's.
need_rust() {
    local minimum version
    minimum=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$CHECKOUT/Cargo.toml")
    version=$(env -C "$CHECKOUT" cargo --version 2>/dev/null | cut -d' ' -f2) || true
    if ! is_at_least "${version:-0}" "$minimum"; then
        if is_installed rustc || is_installed rustup; then
            die "this needs Rust $minimum: update it with rustup, or run: apt install cargo-web"
        fi
        need_packages ca-certificates cargo-web
        PATH=/usr/bin:$PATH
    fi
    # Elsewhere than on Debian, cc and bindgen say themselves what they miss.
    if command -v apt-get >/dev/null; then
        need_packages gcc libc6-dev
        compgen -G '/usr/lib/llvm-*/lib/libclang*.so*' >/dev/null || need_packages libclang-dev
    fi
}

need_rust_linters() {
    if [[ $(command -v cargo) -ef /usr/bin/cargo ]] && is_installed cargo-web; then
        need_packages rustfmt-web rust-web-clippy
    elif ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
        say "installing rustfmt and clippy with rustup"
        rustup component add rustfmt clippy
    fi
}

target_folder() { realpath --canonicalize-missing "${CARGO_TARGET_DIR:-$CHECKOUT/target}"; }
