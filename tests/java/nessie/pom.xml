<?xml version="1.0" encoding="UTF-8"?>
<!-- Nessie, a catalog that the tests use and the benchmarks compare with. It needs Java 21 or later. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakepact.tests</groupId>
  <artifactId>nessie</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.projectnessie.nessie</groupId><artifactId>nessie-quarkus</artifactId><version>0.108.8</version>
      <classifier>runner</classifier>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
