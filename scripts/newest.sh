#!/bin/sh
# Run the quick tests and the demo on conda-forge's newest Python, git and tmux, and not as root.
# It works on a copy, since that user may be unable to write, or even read, this checkout.
set -eu
cd "$(dirname "$0")/.."
conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "This needs micromamba, mamba or conda." >&2; exit 1; }
work=$(mktemp -d /tmp/gemba-newest.XXXXXX)
drop=''

as_user() {
    $drop env -i PATH="$work/home/venv/bin:$work/env/bin:/usr/local/bin:/usr/bin:/bin" HOME="$work/home" USER=tester \
        LANG=C.UTF-8 TERM=xterm-256color CI="${CI:-}" DO_NOT_TRACK=1 \
        PREFECT_SERVER_ANALYTICS_ENABLED=false "$@"
}

finish() {
    [ ! -d "$work/home/.local/state/gemba" ] || as_user gemba stop > /dev/null || :
    cd / && chmod -R u+w "$work/home" "$work/gemba" && rm -rf "$work"
}
mkdir -p "$work/home" "$work/gemba/.tools"
trap finish EXIT
trap 'exit 130' INT TERM

echo "Installing the newest Python, git and tmux from conda-forge into $work"
"$conda" create -y -q -p "$work/env" --override-channels -c conda-forge python git tmux uv > /dev/null
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$work/gemba"
github=.tools/openapi/node_modules/@octokit/openapi/generated/api.github.com.json
[ ! -f $github ] || tar -c $github | tar -x -C "$work/gemba"
cd "$work/gemba"
ln -s "$work/env" .tools/git
"$work/env/bin/python" -m venv --without-pip "$work/home/venv"
"$work/env/bin/uv" pip install --quiet --no-cache --python "$work/home/venv/bin/python" \
    --constraint constraints.txt --editable '.[dev]'

if [ "$(id -u)" = 0 ]; then
    user=$(id -u nobody) group=$(id -g nobody)
    chmod 755 "$work"
    chown -R "$user:$group" "$work/home" "$work/gemba"
    drop="setpriv --reuid=$user --regid=$group --clear-groups"
fi
as_user sh -c 'echo "As $(id -un): $(python -V), $(git --version), $(tmux -V)"'
as_user pytest -q -n 2 -m "not slow" --basetemp "$work/home/tests" "$@"
as_user gemba demo > "$work/demo.log" 2>&1 || { cat "$work/demo.log"; exit 1; }
echo "The demo passed."
