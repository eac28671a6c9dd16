#!/bin/sh
# Turns fresh mount, pid and network namespaces into a developer's machine, with a git host and a registry on its loopback.
# Usage, from day.py alone: machine.sh FOLDER USER UID PACKAGES
set -eu
[ "$PPID" = 2 ] || { echo "This needs namespaces of its own. Run tests/rigs/days." >&2; exit 1; }
here=$(dirname "$0") user=$2 uid=$3 packages=$4
cd "$1"

mkdir -p opt/packages opt/homes opt/shared tmp "home/$user" home/git
cp "$here"/* opt/homes
chmod -R a+rX opt home
chmod 1777 tmp
chown "$uid:$uid" "home/$user" opt/shared
chown 900:900 home/git
grep -E '^(root|sshd|nobody):' /etc/passwd > passwd
printf '%s\n' 'git:*:900:900::/home/git:/usr/bin/git-shell' "$user:*:$uid:$uid::/home/$user:/bin/bash" >> passwd
printf '%s\n' root:x:0: tty:x:5: git:x:900: "$user:x:$uid:" > group
printf '%s\n' '127.0.0.1 localhost git.corp.test verdaccio.test' '10.17.0.2 packages.corp.test' > hosts
chmod 644 passwd group hosts

ip link set lo up
ip address add 10.17.0.2/32 dev lo
mount --bind "$packages" opt/packages
for file in passwd group hosts; do mount --bind $file /etc/$file; done
for folder in opt tmp home; do mount --rbind $folder /$folder; done
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs shm /dev/shm
mkdir /run/sshd /run/user /run/host
install -d -m 700 -o "$uid" -g "$uid" "/run/user/$uid"

# The git host lets in whichever key the user has made.
setpriv --reuid 900 --regid 900 --clear-groups env HOME=/home/git git init --quiet --bare -b main /home/git/project.git
ssh-keygen -q -t ed25519 -N '' -f /run/host/key
cat > /run/host/sshd_config << END
ListenAddress 127.0.0.1
HostKey /run/host/key
AllowUsers git
AuthorizedKeysCommand /usr/bin/cat /home/$user/.ssh/corp.pub
AuthorizedKeysCommandUser $user
END
/usr/sbin/sshd -f /run/host/sshd_config -E /run/host/sshd.log
/usr/bin/python3 /opt/homes/registry.py serve /opt/packages 8081 > /run/host/registry.log 2>&1 &
until ss -Hltn 'sport = 8081' | grep -q .; do sleep 0.1; done
