"""What a launch finds or makes for itself: key pair, security group, subnet and image."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rayherd.api import Misconfigured, Unavailable

KEY = "ray-autoscaler_us-west-1"


def openings(group):
    return {
        (rule["IpProtocol"], rule.get("FromPort", -1), source.get("CidrIp") or source["GroupId"])
        for rule in group["IpPermissions"]
        for source in rule["IpRanges"] + rule["UserIdGroupPairs"]
    }


def test_looking_makes_nothing(aws, ec2, home):
    provider = aws()

    provider.offers()
    provider.instances()

    assert {request["Action"][:8] for request in ec2.requests} == {"Describe"}
    assert not (home / ".ssh").exists()


def test_racing_launches_share_one_private_key_and_one_group(aws, account, wanted, home):
    providers = [aws() for _ in range(3)]

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda provider: provider.launch(wanted()), providers))

    group = account.group()
    machines = account.machines().values()
    used = [(each["KeyName"], each["SecurityGroups"][0]["GroupId"]) for each in machines]
    assert used == [(KEY, group["GroupId"])] * 3
    assert openings(group) == {("-1", -1, group["GroupId"]), ("tcp", 22, "0.0.0.0/0")}
    [key] = (home / ".ssh").iterdir()
    assert (key.name, key.stat().st_mode & 0o777) == (f"{KEY}.pem", 0o600)
    assert "PRIVATE KEY" in key.read_text()


def test_key_names_of_which_we_hold_one_half_are_passed_over(aws, account, wanted, home):
    account.client.create_key_pair(KeyName=KEY)
    foreign = home / ".ssh" / "ray-autoscaler_1_us-west-1.pem"
    foreign.parent.mkdir()
    foreign.write_text("another account's")
    aws().launch(wanted())

    [instance] = aws(storage={}).instances()

    assert Path(instance.host.key_file) == home / ".ssh" / "ray-autoscaler_2_us-west-1.pem"
    assert Path(instance.host.key_file).exists()
    assert foreign.read_text() == "another account's"


def test_a_group_made_by_a_rival_just_before_ours_is_used(aws, ec2, account, wanted):
    ec2.before["CreateSecurityGroup"] = lambda request: account.client.create_security_group(
        GroupName=request["GroupName"], VpcId=request["VpcId"], Description="rival"
    )

    [instance] = aws().launch(wanted())

    assert account.machine(instance)["SecurityGroups"][0]["GroupId"] == account.group()["GroupId"]
    assert ("tcp", 22, "0.0.0.0/0") in openings(account.group())


@pytest.mark.parametrize(
    ("protocol", "first", "last"), [("tcp", 22, 22), ("TCP", 22, 22), ("6", 22, 22), ("tcp", 0, 99)]
)
def test_the_operators_ssh_rule_replaces_the_open_one(aws, account, wanted, protocol, first, last):
    rule = {"IpProtocol": protocol, "FromPort": first, "ToPort": last}
    rule["IpRanges"] = [{"CidrIp": "192.0.2.0/24"}]

    aws(provider={"security_group": {"GroupName": "g", "IpPermissions": [rule]}}).launch(wanted())

    group = account.group("g")
    assert openings(group) == {("-1", -1, group["GroupId"]), ("tcp", first, "192.0.2.0/24")}


def test_with_private_addresses_only_private_networks_may_log_in(aws, account, wanted):
    aws(provider={"use_internal_ips": True}).launch(wanted())

    sources = {source for _, port, source in openings(account.group()) if port == 22}
    assert sources == {"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"}


@pytest.mark.parametrize("code", ["InvalidGroup.NotFound", "InvalidKeyPair.NotFound"])
def test_what_ec2_does_not_show_yet_is_worth_another_try(aws, ec2, wanted, code):
    ec2.fail("RunInstances", code, times=1)
    request = wanted()

    with pytest.raises(Unavailable):
        aws().launch(request)

    assert len(aws().launch(request)) == 1


def test_the_operators_own_key_is_used_and_its_absence_is_their_mistake(aws, ec2, wanted, home):
    (home / "own.pem").touch(mode=0o600)
    node_types = {"head": {"node_config": {"InstanceType": "m5.large", "KeyName": "own"}}}
    provider = aws(auth={"ssh_private_key": "own.pem"}, available_node_types=node_types)
    ec2.fail("RunInstances", "InvalidKeyPair.NotFound", times=1)

    with pytest.raises(Misconfigured):
        provider.launch(wanted(node_type="head"))
    provider.launch(wanted(node_type="head"))

    assert provider.instances()[0].host.key_file == str(home / "own.pem")
    assert not ec2.sent("CreateKeyPair")


def test_one_types_group_draws_the_others_into_its_vpc(aws, account, wanted):
    subnet, group = account.private_network()
    provider = aws(provider={"use_internal_ips": True}, worker={"SecurityGroupIds": [group]})

    provider.launch(wanted(node_type="head"))

    [head] = provider.instances()
    assert account.machine(head)["SubnetId"] == subnet
    assert head.host.address == account.machine(head)["PrivateIpAddress"]
    assert ("-1", -1, group) in openings(account.group())


def test_types_in_two_vpcs_let_each_other_in(aws, account, wanted):
    subnets = {"head": account.subnet_in("a"), "cpu": account.private_network()[0]}
    node_types = {
        name: {"node_config": {"InstanceType": "m5.large", "SubnetIds": [subnet]}}
        for name, subnet in subnets.items()
    }
    provider = aws(provider={"use_internal_ips": True}, available_node_types=node_types)

    launched = [provider.launch(wanted(node_type=name))[0] for name in subnets]

    ids = [account.machine(each)["SecurityGroups"][0]["GroupId"] for each in launched]
    groups = account.client.describe_security_groups(GroupIds=ids)["SecurityGroups"]
    assert len(groups) == 2
    assert all(openings(group) >= {("-1", -1, each) for each in ids} for group in groups)


def test_types_launched_at_once_agree_on_a_vpc_that_has_the_zones_of_all(aws, account, wanted):
    vpc = account.client.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    for number, zone in enumerate(("us-west-1a", "us-west-1b")):
        block = f"10.9.{number}.0/24"
        account.client.create_subnet(VpcId=vpc, CidrBlock=block, AvailabilityZone=zone)
    defaults = account.client.describe_subnets()["Subnets"]
    lost = next(s for s in defaults if s["DefaultForAz"] and s["AvailabilityZone"][-1] == "b")
    account.client.delete_subnet(SubnetId=lost["SubnetId"])
    worker = {"Placement": {"AvailabilityZone": "us-west-1b"}}
    provider = aws(provider={"use_internal_ips": True}, worker=worker)

    [head] = provider.launch(wanted(node_type="head"))

    assert account.machine(head)["VpcId"] == vpc


def test_a_private_subnet_needs_use_internal_ips(aws, account, wanted):
    subnet, _ = account.private_network()

    with pytest.raises(Misconfigured, match=f"{subnet} gives no public.*use_internal_ips"):
        aws(worker={"SubnetIds": [subnet]}).launch(wanted())


def test_a_zone_without_subnets_is_named(aws, wanted):
    with pytest.raises(Misconfigured, match="no public subnet in us-west-1z"):
        aws(provider={"availability_zone": "us-west-1z"}).launch(wanted())


def test_network_interfaces_are_sent_as_they_are(aws, ec2, account, wanted):
    subnet, group = account.private_network()
    interface = {"DeviceIndex": 0, "SubnetId": subnet, "Groups": [group]}

    aws(worker={"NetworkInterfaces": [interface]}).launch(wanted())

    [sent] = ec2.sent("RunInstances")
    assert sent["NetworkInterface.1.SubnetId"] == subnet
    assert not sent.keys() & {"SubnetId", "SecurityGroupId.1"}


@pytest.mark.parametrize(
    ("worker", "image"),
    [
        ({}, "ami-00000002"),
        ({"InstanceType": "m6g.large", "ImageId": "latest_dlami"}, "ami-00000003"),
        ({"ImageId": "ami-00000004"}, "ami-00000004"),
    ],
)
def test_the_default_image_is_the_newest_for_the_processor(aws, account, wanted, worker, image):
    [instance] = aws(worker=worker).launch(wanted())

    assert account.machine(instance)["ImageId"] == image


def test_a_launch_template_supplies_type_and_image(aws, ec2, account, wanted):
    data = {"InstanceType": "c5.xlarge", "ImageId": "ami-00000004"}
    account.client.create_launch_template(LaunchTemplateName="big", LaunchTemplateData=data)
    template = {"LaunchTemplateName": "big", "Version": 1}
    provider = aws(worker={"InstanceType": None, "LaunchTemplate": template})

    [instance] = provider.launch(wanted())

    assert account.machine(instance)["ImageId"] == "ami-00000004"
    assert {o.node_type: o.resources["CPU"] for o in provider.offers()} == {"head": 2, "cpu": 4}
