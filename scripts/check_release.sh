#!/usr/bin/env bash
# Install the last commit with no extras, from its git URL and as a wheel, and run the demo on each:
# outside the checkout, and with the install folder read-only.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"

unprivileged=()
if [ "$(id -u)" = 0 ]; then  # root ignores permissions unless it gives up that right
    unprivileged=(setpriv --bounding-set=-dac_override --inh-caps=-dac_override)
fi

demo() {
    chmod -R a-w venv
    "${unprivileged[@]}" env -u BANDLIFT_DATA XDG_CACHE_HOME="$scratch/cache" \
        venv/bin/bandlift demo -o "$1"
    test -s "$1/photo.png" -a -s "$1/video.html"
    test -z "$(find venv -name '*.nbi')"  # nothing was cached in the install
    chmod -R u+w venv
}

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet --no-compile "git+file://$checkout"
demo from-git

git clone --quiet "$checkout" clone
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
venv/bin/pip install --quiet --no-deps --force-reinstall dist/bandlift-*.whl
test -f venv/lib/*/site-packages/bandlift/py.typed
venv/bin/bandlift --version
demo from-wheel
