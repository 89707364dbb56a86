#!/usr/bin/env bash
# Runs a wheel on another system's own Python: emulate.sh windows|arm WORK_FOLDER [CASES_FOLDER [EVERY]]
# docs/systems.md says what it needs.
set -euo pipefail
system=$1 work=$(realpath -m "$2") cases=${3:+$(realpath "$3")} every=${4:-1}
checkout=$(realpath "$(dirname "$0")/../..")
pip=("${PYTHON:-python3}" -m pip --quiet --disable-pip-version-check)

if [ "$system" = windows ]; then
  emulator=wine conda=win-64 wheels=(--platform win_amd64)
  python() {
    WINEPREFIX=$work/prefix WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml=' PYTHONPATH="Z:$work/site" \
      wine "$work/python/python.exe" "$@" </dev/null 2>&1 | cat # Python under Wine needs pipes, or a terminal
  }
else
  emulator=qemu-aarch64 conda=linux-aarch64 wheels=(--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64)
  python() {
    qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -E "PYTHONPATH=$work/site" "$work/python/bin/python3.11" "$@"
  }
fi
for program in "$emulator" micromamba; do
  command -v "$program" >/dev/null || { echo "$program is not installed: see docs/systems.md"; exit 1; }
done

rm -rf "$work/wheel" "$checkout/build/lib"
"${pip[@]}" wheel --no-deps --wheel-dir "$work/wheel" "$checkout"
install=("${pip[@]}" install --upgrade --target "$work/site" "${wheels[@]}" --python-version 3.11 --only-binary=:all:)
[ -d "$work/python" ] ||
  CONDA_OVERRIDE_GLIBC=2.28 micromamba create -y -q --platform "$conda" -p "$work/python" -c conda-forge python=3.11
if [ -d "$work/site/pytest" ]; then
  "${install[@]}" --no-deps "$work"/wheel/*.whl
else
  "${install[@]}" "$work"/wheel/*.whl 'numpy==2.1.*' pillow pytest colorama # the numpy that Wine 8 is known to run
fi

cd "$work"
python -m lowerdeck demo
(cd "$checkout" && python -P -m pytest -q --noconftest -p no:cacheprovider --tb=short tests/systems)
[ -z "$cases" ] || python "$checkout/tests/systems/run_cases.py" "$cases" "$every"
