#!/usr/bin/env bash
# Install the last commit at the lowest versions that pyproject.toml allows, and try it outside the
# checkout with the install folder read-only: the demo with no extras, then tests of the extras.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"

unprivileged=()
if [ "$(id -u)" = 0 ]; then  # root ignores permissions unless it gives up that right
    unprivileged=(setpriv --bounding-set=-dac_override --inh-caps=-dac_override)
fi

read_only() {
    chmod -R a-w "$package"
    "${unprivileged[@]}" env -u PYTHONPATH XDG_CACHE_HOME="$scratch/cache" "$@"
    test -z "$(find "$package" -name '*.nbi')"  # nothing was cached in the install
    chmod -R u+w "$package"
}

install() {
    venv/bin/pip install --quiet --no-compile --constraint lowest.txt "$@"
}

git clone --quiet "$checkout" clone
"${PYTHON:-python3}" -m venv venv
venv/bin/python clone/scripts/lowest_versions.py >lowest.txt

# A git install and a wheel must hold the same files, so one demo serves for both.
install "git+file://$checkout"
package=$(echo "$scratch"/venv/lib/*/site-packages/bandlift)
cp -r "$package" from-git
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
wheel=$(echo dist/bandlift-*.whl)
install --no-deps --force-reinstall "$wheel"
diff -r from-git "$package"
test -f "$package/py.typed"

read_only venv/bin/bandlift --help >/dev/null
read_only env -u BANDLIFT_DATA NUMBA_OPT=1 venv/bin/bandlift demo -o demo
test -s demo/photo.png -a -s demo/video.html

install "${wheel}[all]" hypothesis pytest spectral
read_only venv/bin/pytest --quiet --disable-warnings -k "not kill and not processes" \
    clone/tests/cubes/test_{other_formats,output,scripts_files,spectral_cameras}.py \
    clone/tests/readers/test_real_files.py \
    clone/tests/batch/test_lazy.py
