"""Runs an HDFS mini-cluster, whose name service has an active NameNode and a standby one."""

import uuid

from tests.support.services import ROOT, Program, classpath, free_port


class Hdfs(Program):
    marker = "hdfs"

    def __init__(self):
        jars = classpath("hdfs", self.marker)
        super().__init__()
        standby_port = free_port()
        self.active, self.standby = f"127.0.0.1:{self.port}", f"127.0.0.1:{standby_port}"
        self.command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jars]
        self.command += [ROOT / "tests/java/hdfs/Cluster.java", standby_port, self.port]

    def ready(self):
        return (self.folder / "ready").exists()

    def new_location(self, authority=None):
        """Anyone may write under `/shared`. The rest belongs to the user who runs the tests."""
        return f"hdfs://{authority or self.active}/shared/{uuid.uuid4()}"
