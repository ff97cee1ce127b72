# Needs ipmitool on the controller, and bmc_address, bmc_user and bmc_password in the inventory.
- name: Switch hosts off over IPMI
  hosts: rayherd_job
  gather_facts: false
  vars:
    # In an argument or in `environment:`, the password would show in process lists.
    chassis_power: >-
      ipmitool -I lanplus -H {{ bmc_address | quote }} -U {{ bmc_user | quote }}
      -f /dev/stdin chassis power
  tasks:
    - name: Ask the system to shut down
      delegate_to: rayherd_controller
      ansible.builtin.command:
        cmd: "{{ chassis_power }} soft"
        stdin: "{{ bmc_password }}"
      register: asked
      changed_when: asked.rc == 0
      # Some BMCs refuse this for a chassis that is off. The next task decides.
      failed_when: false

    # The host is free once this playbook ends, and a power-on during its shutdown would be lost.
    - name: Wait until the chassis is off
      delegate_to: rayherd_controller
      ansible.builtin.command:
        cmd: "{{ chassis_power }} status"
        stdin: "{{ bmc_password }}"
      register: chassis
      until: "'is off' in chassis.stdout"
      retries: 36
      delay: 5
      changed_when: false
