# Needs ipmitool on the controller, and bmc_address, bmc_user and bmc_password in the inventory.
- name: Switch hosts on over IPMI
  hosts: rayherd_job
  gather_facts: false
  tasks:
    # In an argument or in `environment:`, the password would show in process lists.
    - name: Switch the chassis on
      delegate_to: rayherd_controller
      ansible.builtin.command:
        cmd: >-
          ipmitool -I lanplus -H {{ bmc_address | quote }} -U {{ bmc_user | quote }}
          -f /dev/stdin chassis power on
        stdin: "{{ bmc_password }}"
      changed_when: true
