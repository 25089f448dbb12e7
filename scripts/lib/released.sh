# shellcheck shell=bash
# The last release's sledger, built from this repository's history, to check and measure against.

RELEASED_COMMIT=0fc3d26

# Prints its path. It needs rust.sh.
released_sledger() {
    local folder
    folder=$(target_folder)/released-$RELEASED_COMMIT
    make_once "$folder" build_released
    echo "$folder/sledger"
}

build_released() {
    say "building the sledger of commit $RELEASED_COMMIT (a few minutes, once)"
    mkdir -p "$1/source"
    git -C "$CHECKOUT" archive "$RELEASED_COMMIT" | tar --extract --directory "$1/source"
    env -C "$1/source" CARGO_TARGET_DIR="$1/source/target" cargo build --quiet --locked --release --package sledger
    mv "$1/source/target/release/sledger" "$1/"
    rm -rf "$1/source"
}
