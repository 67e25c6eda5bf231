#!/usr/bin/env bash
# Makes a Windows Python under Wine in FOLDER, with what building, checking and testing need.
#
#   tools/exe/wine-setup.sh FOLDER
#   FOLDER/python tools/exe/build.py      Python with gpuplan's dependencies, and no torch
#   FOLDER/torch-python -m pytest         the same, with torch
#
# Needs micromamba, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32.
set -euo pipefail
[ $# = 1 ] || { echo "Usage: $0 FOLDER" >&2; exit 2; }
for tool in micromamba wine x86_64-w64-mingw32-gcc python3; do
  command -v "$tool" >/dev/null || { echo "$tool is not installed." >&2; exit 1; }
done
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
mkdir -p "$1"
work=$(cd "$1" && pwd)

cat >"$work/env" <<ENV
export WINEPREFIX="$work/prefix" WINEARCH=win64 WINEDEBUG=\${WINEDEBUG:--all} LANG=C.UTF-8
export WINEPATH="Z:$work/py;Z:$work/py/Library/bin"
# Torch needs functions that Wine's C runtime lacks, and its OpenMP a NUMA call that Wine lacks.
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=d;ucrtbase=n,b" KMP_AFFINITY=disabled
# Wine's C++ runtime corrupts the heap when an error passes through a kernel written in Python.
WINEDLLOVERRIDES+=";vcruntime140,vcruntime140_1,msvcp140=n,b"
export HF_HUB_DISABLE_SYMLINKS=1 # Wine only pretends to make them
export PYTHONPYCACHEPREFIX="Z:$work/pycache" # apart from the bytecode that Linux runs
ENV
launcher() {
  cat >"$work/$1" <<LAUNCHER
#!/usr/bin/env bash
set -o pipefail
. "$work/env"
# Wine's services start apart, or they would hold the pipe open. Python dies without a pipe.
wine cmd /c exit </dev/null >/dev/null 2>&1
wine "$work/$2" "\$@" </dev/null 2>&1 | cat
LAUNCHER
  chmod +x "$work/$1"
}
launcher python py/python.exe
launcher torch-python torch/Scripts/python.exe
. "$work/env"

# 3.11, because the WMI queries of Python 3.12's `platform` module abort Wine 8.
if [ ! -e "$work/py/python.exe" ]; then
  MAMBA_ROOT_PREFIX=$work/mamba CONDA_OVERRIDE_WIN=10 \
    micromamba create -q -y -p "$work/py" --platform win-64 --override-channels -c conda-forge python=3.11
  rm -rf "$work/py/lib" "$work/py/bin" # noarch packages, laid out for Linux beside Lib/
fi

# The host's pip reads markers as Linux, so the packages that only Windows needs are named here.
mapfile -t needed < <(python3 -c '
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
print(*project["dependencies"], *project["optional-dependencies"]["dev"], sep="\n")' "$root/pyproject.toml" |
  grep -vE '^(mypy|ruff|import-linter|types-)')
site=$work/py/Lib/site-packages
install() {
  python3 -m pip install -q --upgrade --no-compile --platform win_amd64 --python-version 3.11 \
    --only-binary=:all: -c "$root/constraints.txt" --target "$@"
}
install "$site" "${needed[@]}" -r "$here/requirements.txt" pefile pywin32-ctypes colorama
printf 'Z:%s\nZ:%s\n' "$root" "$root/engine" >"$site/gpuplan.pth"

wineboot -i >/dev/null 2>&1
wine winecfg -v win10 >/dev/null 2>&1
x86_64-w64-mingw32-gcc -shared -O2 -s -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" \
  "$here/wine_prng.c" -ladvapi32

"$work/python" -m venv --without-pip --system-site-packages "Z:$work/torch"
install "$work/torch/Lib/site-packages" transformers safetensors sympy networkx jinja2
install "$work/torch/Lib/site-packages" --no-deps torch peft accelerate # or Linux's CUDA comes too
python3 "$here/standins.py" "$work/standins"
