---
- name: Mark the phase as begun, so that it runs again if your tasks fail
  rayherd_file:
    absent: ["stamp.{{ hooks_phase }}"]
  when: hooks_point in ['before_mounts', 'before_setup'] and hooks_phase in rayherd_steps
  changed_when: false

- name: Run your tasks
  block:
    # A role in the cluster file's `tasks:` is listed as a file that includes it, with its `vars`.
    # The tag lets `--tags` reach the tags of your own tasks, whether or not their phase is due.
    - name: Run your tasks for {{ hooks_point }}
      ansible.builtin.include_tasks: "{{ rayherd_hook }}"
      loop: "{{ rayherd_hooks[hooks_point] }}"
      loop_control:
        loop_var: rayherd_hook
      when: hooks_phase in rayherd_steps or 'all' not in ansible_run_tags
      tags: [always]

    - name: Run the handlers that your tasks have notified
      ansible.builtin.meta: flush_handlers
  rescue:
    - name: Fail, unless Ray has yet to be stopped
      ansible.builtin.fail:
        msg: The task '{{ ansible_failed_task.name }}' has failed.
      when: hooks_point != 'before_stop'
      tags: [always]
