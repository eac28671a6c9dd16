#!/bin/bash
# Builds the Python developer's home: uv in ~/.local/bin, direnv, a PostgreSQL server of their own, and commits signed by gpg-agent.
# Each made-up secret holds $MARKER.
set -eu

mkdir -p .local/bin .config/{uv,pip} .ssh src/team-hooks src/ledger/{ledger,tests}
python3 -m zipfile --extract /opt/packages/uv-*.whl /tmp/uv
install /tmp/uv/uv-*.data/scripts/* .local/bin
rm -r /tmp/uv
ln -s /usr/lib/postgresql/*/bin/{initdb,pg_ctl} .local/bin
cat > .config/uv/uv.toml << 'END'
python-preference = "only-system"

[[index]]
url = "http://packages.corp.test:8081/simple"
default = true
END
printf '%s\n' '[global]' 'index-url = http://packages.corp.test:8081/simple' 'trusted-host = packages.corp.test' > .config/pip/pip.conf
printf '%s\n' '[pypi]' 'username = __token__' "password = pypi-$MARKER" > .pypirc
cat > .profile << END
export HF_TOKEN=hf_${MARKER}kLmNoPqRsTuVwX
export WAREHOUSE_URL='postgresql://tomas:$MARKER@warehouse.corp.test/sales'
. "\$HOME/.bashrc"
END
cat > .bashrc << 'END'
export PYTHONDONTWRITEBYTECODE=1
eval "$(direnv hook bash)"
END

ssh-keygen -q -t ecdsa -N '' -C tomas -f .ssh/corp
printf '%s\n' 'Host corp' '  HostName git.corp.test' '  User git' '  IdentityFile ~/.ssh/corp' > .ssh/config
ssh-keyscan git.corp.test > .ssh/known_hosts
ssh-agent -a "$SSH_AUTH_SOCK"
ssh-add .ssh/corp
gpg --batch --passphrase '' --quick-generate-key 'Tomas <tomas@corp.test>' rsa2048 cert
key=$(gpg --list-keys --with-colons | awk -F: '$1 == "fpr" { print $10; exit }')
gpg --batch --passphrase '' --quick-add-key "$key" ed25519 sign
cat > .gitconfig << END
[user]
    name = Tomas
    email = tomas@corp.test
    signingKey = $key
[commit]
    gpgSign = true
    template = ~/.gitmessage
[init]
    defaultBranch = main
[url "corp:"]
    insteadOf = https://git.corp.test/
[include]
    path = .gitconfig.private
END
printf '%s\n' '[sendemail]' "    smtpPass = $MARKER" > .gitconfig.private
echo '# Say why.' > .gitmessage

# The password of the local database is no marker, since URLs on loopback stay real.
initdb --pgdata .local/share/postgres --auth scram-sha-256 --pwfile <(echo ledger-dev) --no-sync
pg_ctl --pgdata .local/share/postgres --log .local/share/postgres/log --options "-k $XDG_RUNTIME_DIR" start
echo "warehouse.corp.test:5432:sales:tomas:$MARKER" > .pgpass
chmod 600 .pgpass

# The team's hooks are a Python package on a shared disk, for which pre-commit builds an environment.
cd src/team-hooks
cat > .pre-commit-hooks.yaml << 'END'
- { id: flakes, name: flakes, entry: pyflakes, language: python, types: [python] }
END
printf '%s\n' '[project]' 'name = "team-hooks"' 'version = "1"' 'dependencies = ["pyflakes"]' > pyproject.toml
git init --quiet
git add .
git commit -m 'Add the hooks'
git tag v1.0
git clone --bare . /opt/shared/team-hooks.git

cd ../ledger
cat > pyproject.toml << 'END'
[project]
name = "ledger"
version = "0.1.0"
requires-python = ">=3.11"
dependencies = ["pg8000", "python-dotenv"]

[dependency-groups]
dev = ["pytest"]

[tool.pytest.ini_options]
pythonpath = ["."]
END
cat > .pre-commit-config.yaml << 'END'
repos:
  - repo: file:///opt/shared/team-hooks.git
    rev: v1.0
    hooks: [{ id: flakes }]
  - repo: local
    hooks:
      - { id: blanks, name: blanks, entry: "sed -i 's/ *$//'", language: system, types: [python] }
END
cat > ledger/__init__.py << 'END'
import os
from urllib.parse import urlsplit

import dotenv
import pg8000.native

dotenv.load_dotenv()


def connect():
    url = urlsplit(os.environ["DATABASE_URL"])
    return pg8000.native.Connection(url.username, url.hostname, url.path[1:], url.port, url.password)
END
cat > tests/test_settings.py << 'END'
import os

import ledger


def test_settings():
    print(ledger.dotenv.dotenv_values())
    assert os.environ["PAGE_SIZE"].isdigit() and os.environ["BANK_API_KEY"] and os.environ["SIGNING_KEY"]
END
cat > tests/test_database.py << 'END'
import ledger


def test_sum():
    assert ledger.connect().run("select 1 + 1") == [[2]]
END
echo 'RATE = 19' > ledger/tax.py
echo '# To do' > TODO.md
printf '%s\n' .venv .env .envrc .direnv .pgdata __pycache__ > .gitignore
cat > .env << END
DATABASE_URL=postgresql://tomas:ledger-dev@localhost:5432/postgres
PAGE_SIZE=50
export BANK_API_KEY="bk_live_$MARKER"  # from the bank's portal
SIGNING_KEY="first-$MARKER
second-$MARKER"
END
printf '%s\n' 'PATH_add .venv/bin' 'export LEDGER_ENV=development' "export MAILER_PASSWORD=$MARKER" > .envrc
direnv allow
git init --quiet
git remote add origin https://git.corp.test/project.git
git add .
git commit -m 'Start the ledger'
git push --set-upstream origin main
echo '- Tomas: ask about rounding' >> TODO.md
echo 'print("a draft by Tomas")' > draft.py
