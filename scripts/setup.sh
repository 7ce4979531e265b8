#!/bin/sh
# setup.sh python|demo|quick|test|bench   Install what that needs and this machine lacks, saying so first.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin
debian='' homebrew=''

has() { command -v "$1" > /dev/null 2>&1; }

# need PROGRAM DEBIAN_PACKAGES [HOMEBREW_PACKAGES]
need() {
    has "$1" && return
    debian="$debian $2" homebrew="$homebrew${3:+ $3}"
}

install_needed() {
    if [ "$(uname)" = Darwin ]; then
        [ -n "$homebrew" ] || return 0
        echo "Installing with Homebrew:$homebrew"
        brew install $homebrew
    else
        [ -n "$debian" ] || return 0
        has apt-get || { echo "Please install:$debian" >&2; return 1; }
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        echo "Installing system packages with ${sudo:+sudo }apt-get:$debian"
        $sudo apt-get update -qq &&
            $sudo env DEBIAN_FRONTEND=noninteractive \
                apt-get install -y -qq --no-install-recommends $debian > /dev/null
    fi
}

# from_conda FOLDER PACKAGE PROGRAM
from_conda() {
    [ ! -x ".tools/$1/bin/$3" ] || return 0
    for tool in micromamba mamba conda; do
        if has $tool; then
            echo "Installing $2 from conda-forge into .tools/$1"
            $tool create -y -q -p "$PWD/.tools/$1" --override-channels -c conda-forge "$2" > /dev/null
            return
        fi
    done
    has "$3" || echo "$3 is missing, and there is no micromamba to install it; what needs it is skipped."
}

# from_npm FOLDER MANIFEST [OPTION]
from_npm() {
    ! cmp -s "$2" ".tools/$1/installed.json" || return 0
    echo "Installing the npm packages of $2 into .tools/$1"
    mkdir -p ".tools/$1" && cp "$2" ".tools/$1/package.json" &&
        npm install --prefix ".tools/$1" --no-package-lock --no-audit --no-fund --loglevel error ${3:-} &&
        cp "$2" ".tools/$1/installed.json"
}

# Two small real projects, and all that their setups install, so that the tests need no network.
sample_projects() {
    folder=.tools/projects
    wanted='cachetools==5.3.3 json-stable-stringify@1.0.1 pytest==8.3.5 setuptools==80.9.0 wheel==0.45.1'
    [ "$(cat $folder/installed 2> /dev/null)" != "$wanted" ] || return 0
    echo "Downloading into $folder: $wanted"
    set -- $wanted
    download='.venv/bin/python -m pip download -qq'
    rm -rf $folder && mkdir -p $folder/unpacked &&
        $download -d $folder --no-deps --no-binary cachetools "$1" &&
        $download -d $folder/wheels "$3" "$4" "$5" && (
            cd $folder && npm config get registry > npm-registry &&
                tar -xzf "$(npm pack --silent "$2")" -C unpacked --strip-components 1 &&
                npm install --prefix unpacked --cache npm-cache --ignore-scripts --no-audit --silent
        ) && rm -r $folder/unpacked && echo "$wanted" > $folder/installed
}

# The programs that the benchmarks run beside Gemba.
peers() {
    from_conda jj jujutsu jj
    from_npm peers benchmarks/peers-package.json
    from_conda mngr python=3.12 python3.12
    [ -x .tools/mngr/bin/mngr ] || .tools/mngr/bin/python -m pip install --quiet imbue-mngr==0.3.0
}

# A test whose tool is missing is skipped by name, except in CI.
or_skip() { [ -z "${CI:-}" ] && echo "That failed; the tests that need it will be skipped."; }

case $1 in
python)
    python=${PYTHON:-python3}
    $python -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Gemba needs Python 3.15 or later: make PYTHON=python3.15")'
    $python -c 'import ensurepip' 2> /dev/null ||
        debian=$($python -c 'import sys; print(" python%d.%d-venv" % sys.version_info[:2])')
    install_needed
    ;;
demo | bench)
    need tmux tmux tmux
    [ "$(uname)" = Darwin ] || { need bwrap bubblewrap; need socat socat; }
    [ "$1" = demo ] || { need xz xz-utils xz; need npm "nodejs npm" node; }
    install_needed
    [ "$1" = demo ] || peers
    ;;
quick)
    "$0" demo
    need npm "nodejs npm" node
    need git-lfs git-lfs git-lfs
    need git-crypt git-crypt git-crypt
    need gh gh gh
    [ "$(uname)" = Darwin ] || need fusermount3 fuse3
    need ssh openssh-client
    install_needed || or_skip
    from_npm openapi tests/support/openapi-package.json || or_skip
    ;;
test)
    "$0" quick
    need rg ripgrep ripgrep
    need zsh zsh
    need mariadbd "mariadb-server-core mariadb-client-core"
    need busybox busybox-static
    # On Ubuntu the package only points at a snap.
    grep -qs '^ID=ubuntu' /etc/os-release || need chromium "chromium fonts-dejavu-core"
    ls /usr/lib/postgresql/*/bin/postgres > /dev/null 2>&1 || need postgres postgresql postgresql
    docker version > /dev/null 2>&1 || need dockerd docker.io
    [ "$(uname)" != Darwin ] || need bd '' beads
    install_needed || or_skip
    from_npm npm tests/support/package.json || or_skip
    # lefthook's install script would put its hooks into this repository.
    from_npm hooks tests/support/hooks-package.json --ignore-scripts || or_skip
    from_conda git git=2.56 git || or_skip
    from_conda conda beads=0.62.0 bd || or_skip
    sample_projects || or_skip
    ;;
esac
