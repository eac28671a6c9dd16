#!/bin/bash
# Runs the checks of tests/rigs/container, inside it. Usage: container.sh script|deb|rpm [CHECK…]
cd /mnt/checks || exit
. ./lib.sh
way=$1
. ./packaging.sh
. ./unit.sh
. ./network.sh
. ./bus.sh
. ./users.sh
. ./teams.sh
. ./survival.sh
. ./phone.sh
. ./doctor.sh
. ./overnight.sh
. ./isolated.sh
. ./reports.sh

checks=("${@:2}")
[ $# -gt 1 ] || checks=(
    main_job contract files calls always network status journald hardening no_root_command custody agent_unit
    refusal_line alerts
    bus_reads polkit bus_signals bus_from_a_run
    isolation approvers limits stop phone elevate
    doctor doctor_services doctor_disks doctor_own_actions doctor_network doctor_unit dnf
    reviewers_phone rotated_key restore metrics halt
    checkpoints isolated_run restarts cards_survive gate_replaced service_stop
    upgrade incompatible_upgrade failed_upgrade disabled_upgrade destdir uninstall
)
run_checks install "${checks[@]}"
