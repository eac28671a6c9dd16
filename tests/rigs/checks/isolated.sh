# shellcheck shell=bash
# Isolated runs, whose namespaces and overlays a security module can forbid.

check_isolated_run() {
    # A build folder of this size is overlaid, and not copied.
    as alice 'echo {} > package.json; mkdir node_modules; touch node_modules/{1..120}'
    begin view alice 'exec warden run --isolated -- sh -ec "grep -q \"node_modules overlay\" /proc/mounts
        rm node_modules/1; echo new > made; git add made; git commit -qm made
        git reset --hard || echo refused"'
    ends view 0
    # To learn this, the gate starts git in the run's namespaces.
    gives 0 'Loses 2 uncommitted lines' as alice 'warden approve list'
    has_work alice
    as alice 'test ! -e made && test -e node_modules/1'
    gives 0 '+new' as alice 'warden diff'
    gives 0 applied as alice 'warden apply --yes'
    same "$(as alice 'cat made; git log -1 --format=%s')" $'new\nmade'
    as alice 'git rm -q made; git commit -qm unmade; rm -r package.json node_modules'
}
