# What the scripts of this folder share. They run in the repository's root.

WORK=$PWD/build-packaging

fail() {
  echo "$*" >&2
  exit 1
}

# conda_environment FOLDER PACKAGE...: makes it from conda-forge, unless it was made from the same list before.
conda_environment() {
  local folder=$1
  shift
  [ "$(cat "$folder/.packages" 2>/dev/null)" = "$*" ] && return
  command -v micromamba >/dev/null ||
    fail "micromamba is not on the PATH. This target needs it to get these from conda-forge: $*
Install micromamba and run the target again. \`pip install .\` builds traindiff for this machine without it."
  echo "Installing $* into ${folder#"$PWD"/}"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
  echo "$*" >"$folder/.packages"
}
