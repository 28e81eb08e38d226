"""Runs a Spark Connect server, and a Lakepact that hands it every task."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pyspark

from tests.support import lakes
from tests.support.services import Program, classpath

TOKEN = "hunter2"


class SparkConnect(Program):
    marker = "java"

    def __init__(self):
        self._jars = f"{Path(pyspark.__file__).parent}/jars/*:{classpath('spark')}"
        super().__init__()
        self.url = f"sc://localhost:{self.port}/;token={TOKEN}"  # only `localhost` takes a token without TLS
        self.environment = {
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_CONNECT_AUTHENTICATE_TOKEN": TOKEN,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def serve(self, lake, *warehouses, **catalog_options):
        settings = {
            "master": "local[1]",
            "ui.enabled": "false",
            "local.dir": self.folder,
            "connect.grpc.binding.address": "127.0.0.1",
            "connect.grpc.binding.port": self.port,
            "sql.shuffle.partitions": 2,
            "sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        }
        for name in warehouses:
            settings |= {
                f"sql.catalog.{name}": "org.apache.iceberg.spark.SparkCatalog",
                f"sql.catalog.{name}.type": "rest",
                f"sql.catalog.{name}.uri": f"{lake.url}/catalog",
                f"sql.catalog.{name}.warehouse": name,
                **{f"sql.catalog.{name}.{key}": value for key, value in catalog_options.items()},
            }
        opened = ("java.nio", "java.lang", "java.lang.invoke", "java.util", "sun.nio.ch", "sun.util.calendar")
        self.command = [
            shutil.which("java"),
            "-Xmx1g",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Dio.netty.tryReflectionSetAccessible=true",
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in opened),
            *(f"-Dspark.{key}={value}" for key, value in settings.items()),
            "-cp",
            self._jars,
            "org.apache.spark.sql.connect.service.SparkConnectServer",
        ]
        return self


@contextmanager
def lake_with_spark(data, **settings):
    """Spark has the warehouse `default`, and `lake` for a test that creates it."""
    spark = SparkConnect()
    with (
        lakes.in_thread(data, spark_url=spark.url, spark_mib=0, workers=False, **settings) as lake,
        spark.serve(lake, "default", "lake"),
    ):
        yield lake
